import pytest
from hypothesis import settings

from tests.rig import Rig

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=200, database=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_ambient_keys(monkeypatch):
    for name in ("WEIRGATE_UPSTREAM_KEY", "WEIRGATE_CLIENT_KEYS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    async with rig.cleanup:
        await rig.open()
        yield rig


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
