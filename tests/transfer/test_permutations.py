from itertools import permutations

import pytest

from geruntime.transfer.permutations import TransposeType, merge_axes, transpose_type

# The Graph Engine's whole table, by the value of each type.
TABLE = {
    0: "10 120 201 1230 2301 3012",
    1: "102 1023 1203 2013",
    2: "0213",
    3: "2103",
    4: "021 0132 0231 0312",
    5: "210 2310 3120 3201",
    6: "0321",
}


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_every_permutation_has_its_type_in_the_table_or_is_invalid(rank):
    types = {digits: value for value, row in TABLE.items() for digits in row.split()}
    for permutation in permutations(range(rank)):
        assert transpose_type(permutation) == types.get("".join(map(str, permutation)), TransposeType.INVALID)


def test_a_higher_rank_is_named_after_merging():
    assert merge_axes((0, 1, 5, 6, 7, 2, 3, 4)) == (0, 2, 1)
    assert transpose_type((0, 1, 5, 6, 7, 2, 3, 4)) is TransposeType.ND2ND_021
