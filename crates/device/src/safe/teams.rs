//! The groups of threads that share a piece of work, numbered over all three axes.

use super::share::{Share, Turns};
use crate::{thread, warp};

/// Threads that work together: one [`Thread`], a [`Warp`], a [`Block`] or the whole [`Grid`].
pub trait Team: sealed::Sealed {
    /// This thread's position in its team.
    fn rank() -> usize;
    /// The threads in this team.
    fn size() -> usize;
    /// This team's position among those of the launch.
    fn index() -> usize;
    /// The teams in the launch.
    fn count() -> usize;

    /// This thread's share of `0..len`, if the team's threads take the numbers in turn.
    #[inline(always)]
    fn share(len: usize) -> Share {
        let turns = if let Turns::Few = Self::TURNS_IN_A_ROW { Turns::Few } else { Turns::Any };
        Share::new(Self::rank(), len, Self::size(), turns)
    }
}

mod sealed {
    /// Outputs are dealt out by a team's numbers, so no other crate may make some up.
    pub trait Sealed {
        const TURNS_IN_A_ROW: super::Turns;
    }
}

#[inline(always)]
fn rank_in_block() -> u32 {
    let row = thread::thread_idx_z() * thread::block_dim_y() + thread::thread_idx_y();
    row * thread::block_dim_x() + thread::thread_idx_x()
}

#[inline(always)]
fn block_size() -> u32 {
    thread::block_dim_x() * thread::block_dim_y() * thread::block_dim_z()
}

#[inline(always)]
fn warps_in_block() -> usize {
    block_size().div_ceil(warp::SIZE) as usize
}

#[inline(always)]
#[track_caller]
fn warp_size() -> usize {
    assert!(
        block_size().is_multiple_of(warp::SIZE),
        "a team of a warp needs a block of whole warps"
    );
    warp::SIZE as usize
}

macro_rules! teams {
    ($($(#[$doc:meta])* $name:ident $turns:ident: $rank:expr, $size:expr, $index:expr, $count:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}

        impl sealed::Sealed for $name {
            const TURNS_IN_A_ROW: Turns = Turns::$turns;
        }

        impl Team for $name {
            #[inline(always)]
            fn rank() -> usize { $rank }
            #[inline(always)]
            fn size() -> usize { $size }
            #[inline(always)]
            fn index() -> usize { $index }
            #[inline(always)]
            fn count() -> usize { $count }
        }
    )*};
}

teams! {
    /// One thread by itself.
    Thread Any: 0, 1, Grid::rank(), Grid::size();
    /// A warp. Its size and its shares panic unless the block is a whole number of warps.
    Warp Any:
        (rank_in_block() % warp::SIZE) as usize,
        warp_size(),
        Block::index() * warps_in_block() + (rank_in_block() / warp::SIZE) as usize,
        Block::count() * warps_in_block();
    /// A block.
    Block Narrow:
        rank_in_block() as usize,
        block_size() as usize,
        // A grid has at most 65,535 blocks along y and along z.
        (thread::block_idx_z() * thread::grid_dim_y() + thread::block_idx_y()) as usize
            * thread::grid_dim_x() as usize
            + thread::block_idx_x() as usize,
        (thread::grid_dim_z() * thread::grid_dim_y()) as usize * thread::grid_dim_x() as usize;
    /// All threads of the launch.
    Grid Few: Block::index() * Block::size() + Block::rank(), Block::count() * Block::size(), 0, 1;
}
