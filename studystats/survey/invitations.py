"""Personal links."""

from studystats.common.errors import InputError
from studystats.common.files import StrPath
from studystats.study.session import generate_token, open_session
from studystats.study.settings import is_base_url

HOST, PORT = "127.0.0.1", 8000
DEFAULT_URL = f"http://{HOST}:{PORT}"
MAX_INVITATIONS = 10_000


def invite(folder: StrPath, count: int = 1, *, url: str | None = None) -> list[str]:
    """Return new personal links. They cannot be shown again, since the database stores only their digests.

    Args:
        folder: The study directory.
        count: The number of links.
        url: The links' base URL; by default that in study.toml, or else the server's default address.
    """
    if not 1 <= count <= MAX_INVITATIONS:
        raise InputError(f"--count must be from 1 to {MAX_INVITATIONS:,}.")
    if url is not None and not is_base_url(url):
        raise InputError(f"--url must be an address such as https://study.example.org, not '{url}'.")
    with open_session(folder, write=True) as session:
        session.reject_simulated()
        if not session.study.may_be_shared:
            raise InputError(
                f"{folder} shows real patients' data, so links would not open. "
                "Once sharing it is approved, set sharing_approved = true in study.toml."
            )
        tokens = [generate_token() for _ in range(count)]
        with session.database.begin_transaction():
            for token in tokens:
                session.database.add_invitation(token)
        base_url = (url or session.settings.url or DEFAULT_URL).rstrip("/")
    return [f"{base_url}/p/{token}" for token in tokens]
