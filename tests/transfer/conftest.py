import pytest

from geruntime.transfer import variants


@pytest.fixture(params=variants.SUPPORTED_VARIANTS)
def variant(request):
    before = variants.active_variant()
    variants.limit_variant(request.param)
    yield request.param
    variants.limit_variant(before)
