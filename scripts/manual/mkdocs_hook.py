"""Lets MkDocs follow the links that leave docs/, such as those to the changelog or to an example.

The pages are written to be read on a code host, where such links work as they are. For the site,
this hook publishes their targets under `repository/`, and points the links there. A link to a
missing file is then still an error of `mkdocs build --strict`.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[2]
_OUTSIDE = "repository/"
_PUBLISHED = (
    "*.md",
    "LICENSE",
    "examples/*.*",
    "core/wayra_core/checkers/shipped/README.md",
    "tests/stored/README.md",
)
_RELATIVE_LINK = re.compile(r"\[((?:`[^`]*`|[^\]\[`])*)\]\((?!\w+:)([^)#\s]+)(#[^)]*)?\)")


def on_files(files: Files, config: Any) -> Files:
    """Add the files outside docs/ that pages may link to."""
    for pattern in _PUBLISHED:
        for path in sorted(_ROOT.glob(pattern)):
            site_path = _site_path(path.relative_to(_ROOT).as_posix())
            files.append(File.generated(config, site_path, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Rewrite each relative link, from its place in the repository to its place in the site."""
    site_folder = posixpath.dirname(page.file.src_uri)
    repository_folder = Path(page.file.abs_src_path).resolve().parent.relative_to(_ROOT.resolve())

    def rewrite(link: re.Match[str]) -> str:
        text, target, anchor = link.groups(default="")
        path = posixpath.normpath(f"{repository_folder.as_posix()}/{target}")
        if (_ROOT / path).is_dir():  # a site has no page for a folder
            return text
        return f"[{text}]({posixpath.relpath(_site_path(path), site_folder or '.')}{anchor})"

    return _RELATIVE_LINK.sub(rewrite, markdown)


def _site_path(repository_path: str) -> str:
    if repository_path.startswith("docs/"):
        return repository_path.removeprefix("docs/")
    return _OUTSIDE + repository_path
