//! Safe kernels must be sound for any launch, whatever their code does.
#![forbid(unsafe_code)]

use cuprobe_device::host::Guarded;
use cuprobe_device::prelude::*;

/// Too few threads and too many, in each dimension, with and without whole warps.
const SHAPES: [([u32; 3], [u32; 3]); 7] = [
    ([2, 1, 1], [16, 2, 3]),
    ([1, 1, 1], [1, 1, 1]),
    ([3, 1, 1], [64, 1, 1]),
    ([2, 3, 2], [5, 3, 3]),
    ([1, 2, 1], [1, 1, 33]),
    ([40, 1, 1], [7, 1, 1]),
    ([1, 1, 1], [32, 32, 1]),
];

fn launches() -> impl Iterator<Item = Launch> {
    SHAPES.into_iter().map(|(grid, block)| Launch { grid, block, shared_bytes: 0 })
}

/// Adds one more than its index to each element that it owns, in every kind of output.
#[kernel]
fn mark(
    elements: Elements<u32>,
    chunks: Chunks<u32, 4>,
    by_thread: Rows<u32, Thread>,
    by_block: Rows<u32, Block>,
    tiles: Tiles<u32, 4, 6, 3>,
) {
    fn all<'a>(first: usize, own: impl IntoIterator<Item = (usize, &'a mut u32)>) {
        own.into_iter().for_each(|(index, element)| *element += (first + index + 1) as u32);
    }
    all(0, elements);
    chunks.for_each(|(first, chunk)| all(first, chunk.iter_mut().enumerate()));
    by_thread.for_each(|(row, own)| all(row * own.len(), own));
    by_block.for_each(|(row, own)| all(row * own.len(), own));
    let [_, columns] = tiles.shape();
    for ([top, left], runs) in tiles {
        for ([row, column], run) in runs {
            all((top + row) * columns + left + column, run.iter_mut().enumerate());
        }
    }
}

#[test]
fn every_element_has_one_owner_in_any_launch() {
    for (launch, [rows, columns]) in
        launches().flat_map(|it| [[9, 37], [70, 1], [0, 3]].map(|size| (it, size)))
    {
        let mut all = [(); 5].map(|()| Guarded::<u32>::zeroed(rows * columns).unwrap());
        let [a, b, c, d, e] = &mut all;
        mark.check(launch, (a, b, (c, columns), (d, columns), (e, columns))).unwrap();
        for output in all {
            assert!(output.iter().copied().eq(1..=(rows * columns) as u32), "{launch:?}");
        }
    }
}

#[test]
fn warps_take_rows_only_in_a_block_of_whole_warps() {
    #[kernel]
    fn count(rows: Rows<u32, Warp>) {
        rows.flat_map(|it| it.1).for_each(|(_, element)| *element += 1);
    }
    for launch in launches() {
        let mut all = Guarded::zeroed(9 * 37).unwrap();
        let outcome = count.check(launch, ((&mut all, 37),));
        match launch.block.iter().product::<u32>() % 32 {
            0 => assert_eq!((outcome, &*all), (Ok(()), &[1; 9 * 37][..])),
            _ => assert!(outcome.unwrap_err().to_string().contains("a block of whole warps")),
        }
    }
}

#[derive(Clone, Copy, Plain)]
#[repr(C)]
struct Line {
    slope: u64,
    offsets: [u32; 2],
}

#[test]
fn shared_memory_reductions_and_structs_work_in_any_launch() {
    #[kernel]
    fn tally(
        out: Atomics<u32>,
        line: Line,
        mut bins: Shared<u32>,
        mut block: Reducer,
        mut tile: Shared<u32, 3>,
    ) {
        bins.write(|own| own.into_iter().for_each(|(_, bin)| *bin = 0));
        tile.write(|own| own.into_iter().for_each(|(i, it)| *it = line.slope as u32 * i as u32));
        bins.atomically(|bins| bins.add(1, line.offsets[1]));
        let (threads, top) = (block.sum(1_u32), block.reduce(Block::rank() as u32, u32::max));
        assert!([threads, top + 1] == [Block::size() as u32; 2]);
        if Block::rank() == 0 {
            out.add(0, bins[1]);
            out.max(1, tile[2]);
        }
    }
    for launch in launches() {
        let mut out = Guarded::zeroed(2).unwrap();
        tally.check(launch, (&mut out, Line { slope: 7, offsets: [0, 3] }, 2)).unwrap();
        assert_eq!(*out, [3 * launch.grid.iter().chain(&launch.block).product::<u32>(), 14]);
    }
}

#[test]
fn what_would_be_a_race_stops_the_kernel() {
    #[kernel]
    fn trial(mut y: Elements<u32>, attempt: u32, mut tile: Shared<u32, 2>) {
        let is_first = Block::rank() == 0;
        match attempt {
            0 => y[0] = 1,
            1 => y[Block::rank()] = tile[0],
            2 => tile.write(|mut own| own[1] = 1),
            // These answer a neighbour's barrier with another, to read or add while it writes.
            3 if is_first => tile.write(|_| ()),
            3 => thread::sync_threads(),
            _ => {
                tile.write(|_| ());
                if is_first { tile.write(|_| ()) } else { tile.atomically(|it| it.add(0, 1)) }
            }
        }
    }
    let failure = |attempt: u32| {
        trial
            .check(Launch::new(1, 2), (&mut Guarded::poisoned(2), attempt))
            .unwrap_err()
            .to_string()
    };
    let reasons =
        ["not this thread's own", "the len is 0", "not this thread's own", "deadlock", "deadlock"];
    for (attempt, reason) in (0..).zip(reasons) {
        assert!(failure(attempt).contains(reason), "{}", failure(attempt));
    }
    assert!(["barrier 1,", "barrier 2,"].iter().all(|it| failure(4).contains(it)));
}

#[test]
fn a_launch_that_does_not_fit_is_refused() {
    #[kernel]
    fn fill(_y: Rows<u32, Block>, _kept: Shared<u64>) {}
    let failure = |columns: usize, kept: usize| {
        let arguments = ((&mut Guarded::poisoned(6), columns), kept);
        fill.check(Launch::new(1, 1), arguments).unwrap_err().to_string()
    };
    assert_eq!(failure(4, 1), "fill: the 6 elements of `_y` do not make rows of 4");
    assert!(failure(0, 1).contains("rows of 0"));
    let endless = Launch { grid: [1 << 30, 1 << 15, 1 << 7], ..Launch::new(1, 1) };
    let refusal = fill.check(endless, ((&mut Guarded::poisoned(6), 3), 1)).unwrap_err();
    assert!(refusal.to_string().contains("under 2⁵² blocks"));
    let refusal = fill.check(Launch::new(1, 1), ((&mut Guarded::poisoned(0), 1 << 31), 1));
    assert!(refusal.unwrap_err().to_string().contains("a row of `_y` must have under 2³¹"));
    assert!(failure(3, usize::MAX).contains("bytes of shared memory, and no GPU allows"));
}
