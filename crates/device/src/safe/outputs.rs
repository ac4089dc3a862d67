//! Outputs, of which each thread gets only its own elements.
//!
//! Whatever the launch, every element has one owner. A thread that loops over all that it owns
//! therefore makes a kernel right for every launch shape, or for `Warp` every one of whole warps.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};
use core::slice;

use super::share::{Share, opaque_u32};
use super::teams::{Block, Grid, Team};

/// Elements that other threads can reach too. The pointer also keeps it from leaving its thread.
pub(super) struct Place<'a, T> {
    pub(super) start: *mut T,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T> Place<'a, T> {
    #[inline(always)]
    pub(super) fn new(start: *mut T) -> Self {
        Self { start, borrow: PhantomData }
    }

    /// # Safety
    /// The elements must exist, be this thread's own, and not have been given out before.
    #[inline(always)]
    unsafe fn take(&self, first: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the caller vouches for them.
        unsafe { slice::from_raw_parts_mut(self.start.add(first), len) }
    }

    /// An iterator's `None` is a null reference, so a loop would test for one at each turn unless it is
    /// told this first.
    #[inline(always)]
    fn assume_not_null(&self) {
        // SAFETY: the prologue takes no null, and a place is never before the start of its array.
        unsafe { core::hint::assert_unchecked(!self.start.is_null()) };
    }
}

/// An array whose elements the threads of a team take in turn: of `n` threads, the one of rank `r` owns
/// `r`, `r + n` and so on. As a kernel's parameter, its team is the whole grid.
///
/// A loop over it gives `(index, &mut element)` for each that this thread owns.
pub struct Elements<'a, T> {
    place: Place<'a, T>,
    own: Share,
}

impl<T> Elements<'_, T> {
    /// # Safety
    /// The team must have the share's array to itself, and each of its threads must make this once.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut T, own: Share) -> Self {
        Self { place: Place::new(start), own }
    }

    /// The length of the whole array.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.own.end
    }

    /// Whether the whole array is empty.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// This thread's elements, for a loop that is not the last.
    #[inline(always)]
    pub fn iter_mut(&mut self) -> Own<'_, T> {
        Own(Elements { place: Place::new(self.place.start), own: self.own.clone() })
    }

    #[inline(always)]
    #[track_caller]
    fn own_element(&self, index: usize) -> *mut T {
        let end = self.own.end;
        assert!(self.own.has(index), "element {index} of {end} is not this thread's own");
        self.place.start.wrapping_add(index)
    }
}

/// Panics unless the element is this thread's own.
impl<T> Index<usize> for Elements<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        // SAFETY: it is this thread's own, and borrowed with `self`.
        unsafe { &*self.own_element(index) }
    }
}

impl<T> IndexMut<usize> for Elements<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        // SAFETY: it is this thread's own, and borrowed with `self`.
        unsafe { &mut *self.own_element(index) }
    }
}

impl<'a, T> IntoIterator for Elements<'a, T> {
    type Item = (usize, &'a mut T);
    type IntoIter = Own<'a, T>;

    #[inline(always)]
    fn into_iter(self) -> Own<'a, T> {
        Own(self)
    }
}

/// A thread's own [`Elements`], each with its index.
pub struct Own<'a, T>(Elements<'a, T>);

impl<'a, T> Iterator for Own<'a, T> {
    type Item = (usize, &'a mut T);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.place.assume_not_null();
        let index = self.0.own.next()?;
        // SAFETY: no other thread's share has this index, and this one's has it once.
        Some((index, unsafe { &mut *self.0.place.start.add(index) }))
    }
}

/// An array in chunks of `N` elements, which the threads of the grid take in turn.
///
/// It gives `(index of the first element, &mut chunk)`. The array's last chunk may be shorter.
pub struct Chunks<'a, T, const N: usize> {
    place: Place<'a, T>,
    len: usize,
    own: Share,
}

impl<T, const N: usize> Chunks<'_, T, N> {
    /// # Safety
    /// As [`Elements::new`], for the grid.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut T, len: usize) -> Self {
        const { assert!(N > 0, "a chunk needs an element") };
        Self { place: Place::new(start), len, own: Grid::share(len.div_ceil(N)) }
    }
}

impl<'a, T, const N: usize> Iterator for Chunks<'a, T, N> {
    type Item = (usize, &'a mut [T]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.place.assume_not_null();
        let first = self.own.next()? * N;
        // SAFETY: the chunk is inside the array, and only this thread's share has it, once.
        Some((first, unsafe { self.place.take(first, N.min(self.len - first)) }))
    }
}

/// A row-major matrix whose rows the teams `W` take in turn. A team's threads take the columns in turn.
///
/// It gives `(row, Elements)`, and all threads of a team get the same rows. With one column, it has one
/// result for each team, which the team's first thread owns.
pub struct Rows<'a, T, W: Team> {
    place: Place<'a, T>,
    columns: u32,
    own: Share,
    team: PhantomData<W>,
}

impl<T, W: Team> Rows<'_, T, W> {
    /// # Safety
    /// As [`Elements::new`], for the grid and `rows * columns` elements, with 1 to 2³¹ − 1 columns.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut T, rows: usize, columns: usize) -> Self {
        Self {
            place: Place::new(start),
            columns: opaque_u32(columns as u32),
            own: Share::of_team::<W>(rows),
            team: PhantomData,
        }
    }

    /// The rows and the columns of the whole matrix.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        [self.own.end, self.columns as usize]
    }
}

impl<'a, T, W: Team> Iterator for Rows<'a, T, W> {
    type Item = (usize, Elements<'a, T>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (row, own) = (self.own.next()?, Share::of_row::<W>(self.columns));
        // SAFETY: the row exists, only this team's share has it, and each of its threads gets it once.
        Some((row, unsafe { Elements::new(self.place.start.add(row * own.end), own) }))
    }
}

/// A row-major matrix in tiles of `H` rows and `W` columns, which the blocks take in turn, along the
/// rows. A tile's rows are cut into runs of `N` elements, which the block's threads take in turn.
///
/// It gives `([top, left], runs)`, and all threads of a block get the same tiles. `runs` gives
/// `([row, column] in the tile, &mut run)`, without what is outside the matrix.
pub struct Tiles<'a, T, const H: usize, const W: usize, const N: usize = 1> {
    place: Place<'a, T>,
    shape: [usize; 2],
    own: Share,
}

impl<T, const H: usize, const W: usize, const N: usize> Tiles<'_, T, H, W, N> {
    /// # Safety
    /// As [`Rows::new`].
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut T, rows: usize, columns: usize) -> Self {
        const {
            assert!(
                0 < H && H <= 1 << 15 && 0 < W && W <= 1 << 15,
                "a tile's sides must be 1 to 32768"
            );
            assert!(N > 0 && W.is_multiple_of(N), "a tile's row must be a whole number of runs");
        };
        // A GPU divides 32-bit numbers in a fraction of the time.
        let tiles = rows.div_ceil(H) * columns.div_ceil(W);
        assert!(tiles <= u32::MAX as usize, "the matrix has too many tiles");
        let own = Share::of_team::<Block>(tiles);
        Self { place: Place::new(start), shape: [rows, columns], own }
    }

    /// The rows and the columns of the whole matrix.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }
}

impl<'a, T, const H: usize, const W: usize, const N: usize> Iterator for Tiles<'a, T, H, W, N> {
    type Item = ([usize; 2], Runs<'a, T, W, N>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let ([rows, columns], tile) = (self.shape, self.own.next()? as u32);
        let across = (columns.div_ceil(W) as u32).max(1);
        let [top, left] = [(tile / across) as usize * H, (tile % across) as usize * W];
        let runs = Runs {
            place: Place::new(self.place.start.wrapping_add(top * columns + left)),
            stride: columns,
            width: W.min(columns - left) as u32,
            next: Block::rank() as u32,
            end: (H.min(rows - top) * (W / N)) as u32,
        };
        Some(([top, left], runs))
    }
}

/// A thread's own runs in one of some [`Tiles`].
pub struct Runs<'a, T, const W: usize, const N: usize> {
    place: Place<'a, T>,
    stride: usize,
    /// The tile's columns that are inside the matrix.
    width: u32,
    /// This thread's next run, and the number of runs in the rows that are inside the matrix.
    next: u32,
    end: u32,
}

impl<'a, T, const W: usize, const N: usize> Iterator for Runs<'a, T, W, N> {
    type Item = ([usize; 2], &'a mut [T]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.place.assume_not_null();
        while self.next < self.end {
            let (run, across) = (self.next, (W / N) as u32);
            self.next += Block::size() as u32;
            let [row, column] = [run / across, run % across * N as u32];
            if column < self.width {
                let len = (N as u32).min(self.width - column) as usize;
                let [row, column] = [row as usize, column as usize];
                // SAFETY: the run is inside the matrix and the tile, which is this block's alone. Only
                // this thread comes to the run, once.
                return Some(([row, column], unsafe {
                    self.place.take(row * self.stride + column, len)
                }));
            }
        }
        None
    }
}
