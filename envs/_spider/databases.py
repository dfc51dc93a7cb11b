"""Finds Spider's databases beside a file of questions, and describes them."""

import hashlib
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

from escalate._base.errors import BadInput
from escalate.envs._shared.cache import cache_folder

MAX_UNPACKED = 8 * 1024**3
MAX_MEMBERS = 100_000

_MEMBER = re.compile(r"(?:\./)?database/(\w[\w.-]{0,99})/(\w[\w.-]{0,99}\.sqlite)")


def find_databases(questions: Path) -> dict[str, list[Path]]:
    """The files of each database by its id, its own first. A test suite adds more."""
    folder = questions.parent / "database"
    # Spider ships the databases of test.json apart from the rest.
    if questions.name.startswith("test") and folder.with_name("test_database").is_dir():
        folder = folder.with_name("test_database")
    if not folder.is_dir():
        if not (archive := folder.with_name("database.tar.gz")).is_file():
            raise BadInput(
                f"{questions.parent} holds neither database/ID/ID.sqlite nor database.tar.gz. "
                "Put Spider's `database` folder beside the questions."
            )
        folder = _unpacked(archive)
    return {
        own.stem: [own, *sorted(set(own.parent.glob("*.sqlite")) - {own})]
        for own in folder.glob("*/*.sqlite")
        if own.stem == own.parent.name
    }


def read_only(file: Path) -> str:
    """An address that makes SQLite write nothing, not even a lock or a journal."""
    return f"{file.resolve().as_uri()}?mode=ro&immutable=1"


def schema_of(file: Path) -> str:
    """One CREATE TABLE a line, with types and keys only."""
    listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    try:
        with closing(sqlite3.connect(read_only(file), uri=True)) as database:
            tables = [_table(database, name) for (name,) in database.execute(listing).fetchall()]
    except sqlite3.Error as error:
        raise BadInput(f"Cannot read {file}: {error}. Fetch that database again.") from None
    if not tables:
        raise BadInput(f"{file} has no tables. Fetch that database again.")
    return "\n".join(tables)


def _table(database: sqlite3.Connection, table: str) -> str:
    keys = database.execute('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
    references = {
        column.lower(): f" REFERENCES {_quoted(parent)}" + (f"({_quoted(key)})" if key else "")
        for column, parent, key in keys
    }
    columns = database.execute("SELECT name, type FROM pragma_table_info(?)", [table])
    parts = [
        f"{_quoted(name)} {kind.partition('(')[0]}".strip() + references.get(name.lower(), "")
        for name, kind in columns
    ]
    return f"CREATE TABLE {_quoted(table)} ({', '.join(parts)});"


def _quoted(name: str) -> str:
    return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))


def _unpacked(archive: Path) -> Path:
    try:
        with archive.open("rb") as file:
            folder = (
                cache_folder() / f"spider-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
            )
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (fresh := Path(scratch, "database")).mkdir()
                _extract(archive, fresh)
                # It fails if another process has just done the same.
                with suppress(OSError):
                    fresh.rename(folder)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise BadInput(
            f"Cannot unpack {archive}: {str(error).splitlines()[0].rstrip(':')}. "
            "Fetch it again, or unpack it where it is."
        ) from None
    return folder


def _extract(archive: Path, folder: Path) -> None:
    """Copies out plain files with the expected names, so links and `..` have no say."""
    size = 0
    with tarfile.open(archive) as members:
        for count, member in enumerate(members, 1):
            if (size := size + member.size) > MAX_UNPACKED or count > MAX_MEMBERS:
                raise BadInput(
                    f"{archive} holds over {MAX_UNPACKED:,} bytes or {MAX_MEMBERS:,} files. "
                    "If that is as it should be, unpack it where it is."
                )
            name = _MEMBER.fullmatch(member.name)
            if name and member.isfile() and (source := members.extractfile(member)):
                (folder / name[1]).mkdir(exist_ok=True)
                with (folder / name[1] / name[2]).open("wb") as target:
                    shutil.copyfileobj(source, target)
