"""The authenticated user, as graphs and auth handlers get it."""

from collections.abc import Iterator, Mapping
from typing import Any

# The field that names the class of what authenticate returned, if that was an object.
CLASS_FIELD = "_class"


class User(Mapping[str, Any]):
    """Its fields can be read as keys and as attributes.

    It is not a dict, because libraries pass on the dicts in a config, and a field may be a credential.
    """

    _fields: Mapping[str, Any] = {}

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = {name: value for name, value in fields.items() if name != CLASS_FIELD}

    # Properties, because isinstance(user, BaseUser) does not try __getattr__.
    identity = property(lambda self: self["identity"])
    display_name = property(lambda self: self["display_name"])
    is_authenticated = property(lambda self: self["is_authenticated"])
    permissions = property(lambda self: self["permissions"])

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the user has no field {name!r}") from None

    def __repr__(self) -> str:
        """Leaves out the fields that may be credentials, since configs get printed."""
        return f"User(identity={self.get('identity')!r})"
