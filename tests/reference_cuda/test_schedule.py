"""cuda.hopper's schedule is plain C++, so the CPU can check what would hang or corrupt a GPU run."""

from collections import defaultdict

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reference_cuda import Recipe, load

SOURCE = """
#include "schedule.cuh"
void list_pieces(const int64_t* args) {
    const Schedule schedule(args[0], args[1], args[2], args[3], args[4], args[5]);
    int* out = (int*)args[6];
    Piece piece;
    for (int worker = 0; worker < schedule.workers; worker++) {
        for (int turn = 0; schedule.find(worker, turn, piece); turn++) {
            const Origin place = schedule.place(piece.tile);
            const int fields[] = {worker, place.row, place.col, piece.begin, piece.end, piece.first_slot, piece.slots};
            for (int field : fields) *out++ = field;
        }
    }
}
"""


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    source = tmp_path_factory.mktemp("schedule") / "pieces.cu"
    source.write_text(SOURCE)
    library = load(Recipe(source, "list_pieces(args)"))

    def pieces(*plan):
        out = torch.full((2000, 7), -1, dtype=torch.int32)
        library(*plan, out.data_ptr())
        return out[out[:, 0] >= 0].tolist()

    return pieces


@settings(max_examples=400)
@given(*(st.integers(1, most) for most in (24, 24, 9, 600, 132)), st.integers(0, 5))
@example(16, 16, 8, 64, 66, 3)
def test_every_step_is_taken_once_and_every_partial_sum_has_one_reader(
    pieces, down, across, group, steps, workers, handover
):
    tiles = defaultdict(list)
    for worker, row, col, begin, end, first_slot, slots in pieces(down, across, group, steps, workers, handover):
        tiles[row, col].append((begin, end, worker, list(range(first_slot, first_slot + slots))))
    assert set(tiles) == {(row, col) for row in range(down) for col in range(across)}

    used = []
    for runs in tiles.values():
        begins, ends, (owner, *helpers), (read, *written) = zip(*sorted(runs), strict=True)
        assert (*begins, steps) == (0, *ends) and len(set(ends)) == len(ends)
        assert [[slot] for slot in read] == written
        assert all(helper < owner for helper in helpers)
        used += read
    assert len(set(used)) == len(used) and all(slot < workers for slot in used)


def test_sharing_shortens_a_half_empty_last_wave(pieces):
    def busiest(handover):
        work = defaultdict(int)
        for worker, _, _, begin, end, _, _ in pieces(10, 10, 8, 128, 66, handover):
            work[worker] += end - begin
        return max(work.values())

    assert busiest(0) == 256
    assert busiest(3) < 210
