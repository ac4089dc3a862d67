//! The kernels of a matrix product, `c = a · b`. `cuprobe-gemm` chooses among them.
//!
//! | kernel | type | needs compute capability |
//! |---|---|---|
//! | [`fma`] | `f32` | 7.0, and for its smaller tiles 8.0 |
//! | [`mma`] | `bf16`, summed in `f32` | 8.0 |
//! | [`wgmma`] | the same | 9.0 |
//!
//! All matrices are row-major, and start at multiples of 16 bytes. Each row takes a multiple of 16
//! bytes, and is filled up with zeros, except that an `f32` A has no padding. [`passes`] brings other
//! matrices into that form, and adds up the parts of a product that was split along k.

pub mod fma;
pub mod mma;
pub mod passes;
pub mod wgmma;

use core::num::NonZero;

use cuprobe_device::{Plain, warp};
use seq_macro::seq;

/// The sizes of a product, none of which may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Plain)]
#[repr(C)]
pub struct Sizes {
    /// The rows of A and of C.
    pub m: u32,
    /// The columns of B and of C, with their padding.
    pub n: u32,
    /// The rows of B.
    pub k: u32,
    /// How far along k each part reaches: a multiple of the kernel's slabs. Each has a C of its own,
    /// in `f32`, and these follow each other.
    pub depth: u32,
}

impl Sizes {
    /// How many parts k is split into.
    #[inline(always)]
    pub fn parts(self) -> u32 {
        self.k.div_ceil(self.depth.max(1))
    }

    /// Where a part starts along k, and its length.
    #[inline(always)]
    fn part(self, index: u32) -> (u32, u32) {
        let start = index * self.depth;
        (start, self.depth.min(self.k - start))
    }

    /// Where an element of a part's C is.
    #[inline(always)]
    fn place(self, part: u32, row: u32, column: u32) -> usize {
        (part as usize * self.m as usize + row as usize) * self.n as usize + column as usize
    }

    /// How many tiles of this size it takes to cover C, down and across.
    #[inline(always)]
    pub fn tiles(self, rows: usize, columns: usize) -> [u32; 2] {
        [self.m.div_ceil(rows as u32), self.n.div_ceil(columns as u32)]
    }
}

/// The part, the row and the column of the `index`th tile, in grids of `rows` × `columns`.
///
/// The order goes down a band of eight rows before it moves right. The tiles that are computed at
/// the same time then make a square, whose inputs fit in the L2 cache.
#[inline(always)]
fn tile_position(index: u32, [rows, columns]: [u32; 2]) -> [u32; 3] {
    const BAND: u32 = 8;
    let (tiles, band_tiles) = ((rows * columns).max(1), (BAND * columns).max(1));
    let (part, index) = (index / tiles, index % tiles);
    let (top, within) = (index / band_tiles * BAND, index % band_tiles);
    let height = rows.saturating_sub(top).clamp(1, BAND);
    // rust-cuda cannot tell that this is not zero, and would keep a panic. With that trap in the loop
    // over tiles, ptxas leaves a warpgroup's claimed registers unused, and spills.
    let height = NonZero::new(height).unwrap_or(NonZero::<u32>::MIN);
    [part, top + within % height, within / height]
}

/// Writes 16 rows of sums, which a warp has as the tensor cores leave them, to a C of `f32`.
#[inline(always)]
unsafe fn store_rows(c: *mut f32, sizes: Sizes, [top, left]: [u32; 2], sums: &[f32]) {
    let (row, left) = (top + warp::lane() / 4, left + warp::lane() % 4 * 2);
    let rows = [row, row + 8].map(|row| {
        let columns = if row < sizes.m { sizes.n.saturating_sub(left) } else { 0 };
        (c.wrapping_add(sizes.place(0, row, left)), columns as usize)
    });
    seq!(PAIR in 0..64 {
        let pair: usize = PAIR;
        let (column, half) = (pair / 2 * 8, pair % 2);
        if let Some(&[first, second]) = sums.as_chunks().0.get(pair) && column < rows[half].1 {
            let both = u64::from(first.to_bits()) | u64::from(second.to_bits()) << 32;
            // SAFETY: these eight aligned bytes are inside C, and are this thread's alone.
            unsafe { rows[half].0.add(column).cast::<u64>().write(both) };
        }
    });
}
