//! A warpgroup's matrix products on Hopper's tensor cores: `wgmma`, for sm_90a.
//!
//! A warpgroup is four warps, of which the first has a number that is a multiple of four. All of its
//! threads must make each call together. Products run in the background:
//!
//! ```text
//! fence();  m64n256k16(&mut sums, ..);  ..  commit();  ..  wait::<0>(&mut sums);
//! ```
//!
//! The CPU computes each product at once, so it does not show a missing [`fence`] or [`wait`].

#[cfg(target_arch = "nvptx64")]
use {
    crate::{address::shared_address, convergent::convergent_asm},
    core::arch::asm,
    seq_macro::seq,
};

use crate::Half;
#[cfg(not(target_arch = "nvptx64"))]
use crate::{
    address::{aligned, swizzled},
    host::running,
};

/// Threads in a warpgroup.
pub const THREADS: u32 = 128;

/// The length of a row of an operand in shared memory, which is 128 bytes.
pub const ROW: usize = 64;

/// An operand in shared memory: rows of [`ROW`] elements, swizzled as `tma` leaves them.
///
/// The rows run along k, unless it is `TRANSPOSED`. For row-major matrices that is A's layout, and B
/// is transposed.
#[derive(Clone, Copy, Debug)]
pub struct Operand<T, const TRANSPOSED: bool> {
    tile: *const T,
    /// The elements from the tile's start to the operand's.
    offset: usize,
    tile_bytes: u32,
}

impl<T: Half> Operand<T, false> {
    /// Columns `k..k + 16` of a tile that has a row for each m, or for each n.
    #[inline(always)]
    pub fn new(tile: *const T, k: usize) -> Self {
        Self { tile, offset: k, tile_bytes: 16 }
    }
}

impl<T: Half> Operand<T, true> {
    /// Rows `k..k + 16` of tiles that follow each other. Each has `depth` rows, one for each k, and
    /// covers the next [`ROW`] values of m, or of n.
    #[inline(always)]
    pub fn transposed(tiles: *const T, depth: usize, k: usize) -> Self {
        Self { tile: tiles, offset: k * ROW, tile_bytes: (2 * ROW * depth) as u32 }
    }
}

impl<T: Half, const TRANSPOSED: bool> Operand<T, TRANSPOSED> {
    /// The matrix descriptor: in units of 16 bytes, the start and the steps from tile to tile and
    /// from eight rows to the next eight; and then the kind of swizzle.
    #[cfg(target_arch = "nvptx64")]
    #[inline(always)]
    fn descriptor(self) -> u64 {
        // The offset is added last, so that the operands of one tile share the rest.
        let tile = (shared_address(self.tile) & 0x3ffff) >> 4 | self.tile_bytes >> 4 << 16;
        let low = tile + self.offset as u32 / 8;
        u64::from(low) | (1024 >> 4) << 32 | 1 << 62
    }

    /// The 16 elements along k, at this m or n.
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn line(self, index: usize) -> [f32; 16] {
        let start = aligned(aligned(self.tile, 1024).wrapping_add(self.offset), 32);
        std::array::from_fn(|k| {
            let offset = if TRANSPOSED {
                index / ROW * self.tile_bytes as usize / 2 + k * ROW + index % ROW
            } else {
                index * ROW + k
            };
            // SAFETY: the caller of the product vouches for the operand.
            unsafe { swizzled(start.wrapping_add(offset)).read() }.widen()
        })
    }
}

/// Defines the product for each width, given the number of sums that a thread has.
macro_rules! products {
    ($($name:ident $from_registers:ident $sums:literal;)*) => {$(
        /// Starts `sums = a · b`, or `sums += a · b` if `accumulate`, of the shape in its name.
        ///
        /// Warp `w` of the group has rows `16 * w..`. Each four sums are the next eight columns of
        /// those rows, laid over the lanes as in [`mma::m16n8k16`](crate::mma::m16n8k16).
        ///
        /// # Safety
        /// The whole warpgroup must make this call together, after a [`fence`]. The operands' tiles
        /// must be aligned to 1024 bytes. Until [`wait`] says that the product is done, they must not
        /// change, and only further products of this shape may use `sums`.
        #[inline(always)]
        pub unsafe fn $name<T: Half, const A: bool, const B: bool>(
            sums: &mut [f32; $sums],
            a: Operand<T, A>,
            b: Operand<T, B>,
            accumulate: bool,
        ) {
            cfg_select! {
                target_arch = "nvptx64" => product!(
                    $name $sums, sums, b, accumulate, "{a}", "{ta}, ",
                    a = in(reg64) a.descriptor(), ta = const A as u32,
                ),
                // SAFETY: the caller vouches for the operands.
                _ => unsafe { multiply(sums, own_rows().map(|row| a.line(row)), b, accumulate) },
            }
        }

        #[doc = concat!("As [`", stringify!($name), "`], with `a` in registers.")]
        ///
        /// Warp `w` has rows `16 * w..` of it, laid over the lanes as in
        /// [`mma::m16n8k16`](crate::mma::m16n8k16). So eight of one product's sums, packed in pairs in
        /// their order, are 16 columns of `a` for the next.
        ///
        /// # Safety
        /// As that one, and the [`fence`] must come after `a` has been computed.
        #[inline(always)]
        pub unsafe fn $from_registers<T: Half, const B: bool>(
            sums: &mut [f32; $sums],
            a: [u32; 4],
            b: Operand<T, B>,
            accumulate: bool,
        ) {
            cfg_select! {
                target_arch = "nvptx64" => product!(
                    $name $sums, sums, b, accumulate, "{{{a0}, {a1}, {a2}, {a3}}}", "",
                    a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
                ),
                // SAFETY: the caller vouches for the operand.
                _ => unsafe { multiply(sums, rows_in_registers::<T>(a), b, accumulate) },
            }
        }
    )*};
}

/// The instruction for either type. `$a` and `$transposes` are its text for the first operand, whose
/// values follow.
#[cfg(target_arch = "nvptx64")]
macro_rules! product {
    ($shape:ident $count:literal, $($rest:tt)*) => {
        if T::IS_BF16 {
            product!("bf16" $shape $count, $($rest)*)
        } else {
            product!("f16" $shape $count, $($rest)*)
        }
    };
    (
        $type:literal $shape:ident $count:literal, $sums:ident, $b:ident, $accumulate:ident,
        $a:literal, $transposes:literal, $($values:tt)*
    ) => {
        seq!(I in 1..$count {
            // SAFETY: the caller of the product vouches for the operands and the warpgroup.
            unsafe {
                let sums = as_registers($sums);
                convergent_asm!(
                    "{{ .reg .pred adds;",
                    "setp.ne.b32 adds, {accumulate}, 0;",
                    concat!(
                        "wgmma.mma_async.sync.aligned.", stringify!($shape), ".f32.", $type, ".", $type,
                        " {{{}", #(", {}",)* "}}, ", $a, ", {b}, adds, 1, 1, ", $transposes, "{tb}; }}"
                    ),
                    inout(reg32) sums[0], #(inout(reg32) sums[I],)*
                    $($values)*
                    b = in(reg64) $b.descriptor(),
                    accumulate = in(reg32) u32::from($accumulate),
                    tb = const B as u32,
                    options(nostack),
                )
            }
        })
    };
}

/// A sum as an operand of assembly. rust-cuda would move a float to an integer register and back around
/// each product, and after such a move ptxas lets no two products overlap.
#[cfg(target_arch = "nvptx64")]
type Register = cfg_select! {
    feature = "cuda-std" => u32,
    _ => f32,
};

#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn as_registers(sums: &mut [f32]) -> &mut [Register] {
    // SAFETY: the types have one size and alignment, and any bits are a value of each.
    unsafe { core::slice::from_raw_parts_mut(sums.as_mut_ptr().cast(), sums.len()) }
}

products! {
    m64n64k16 m64n64k16_from_registers 32;
    m64n128k16 m64n128k16_from_registers 64;
    m64n192k16 m64n192k16_from_registers 96;
    m64n256k16 m64n256k16_from_registers 128;
}

/// The two rows of a product that this thread has sums in.
#[cfg(not(target_arch = "nvptx64"))]
fn own_rows() -> [usize; 2] {
    let thread = (running::place().rank % THREADS) as usize;
    [0, 8].map(|below| thread / 32 * 16 + thread % 32 / 4 + below)
}

/// Those rows of an operand that the warp holds in registers.
#[cfg(not(target_arch = "nvptx64"))]
#[inline(never)]
fn rows_in_registers<T: Half>(a: [u32; 4]) -> [[f32; 16]; 2] {
    let (lanes, row) = (running::exchange("a product of wgmma", a), own_rows()[0] % 8);
    let element =
        |half: usize, k: usize| T::unpack(lanes[4 * row + k % 8 / 2][k / 8 * 2 + half])[k % 2];
    [0, 1].map(|half| std::array::from_fn(|k| element(half, k)))
}

#[cfg(not(target_arch = "nvptx64"))]
#[inline(never)]
unsafe fn multiply<T: Half, const B: bool>(
    sums: &mut [f32],
    rows: [[f32; 16]; 2],
    b: Operand<T, B>,
    accumulate: bool,
) {
    let thread = (running::place().rank % THREADS) as usize;
    for index in (0..sums.len()).filter(|index| index % 4 < 2) {
        // SAFETY: the caller vouches for the operand.
        let column = unsafe { b.line(index / 4 * 8 + thread % 4 * 2 + index % 2) };
        for (row, index) in rows.iter().zip([index, index + 2]) {
            let product: f32 = row.iter().zip(column).map(|(a, b)| a * b).sum();
            sums[index] = if accumulate { sums[index] + product } else { product };
        }
    }
}

/// An instruction that the warpgroup executes together. On the CPU, each warp's lanes meet at it.
macro_rules! together {
    ($instruction:literal $(, $operand:expr)?) => {
        cfg_select! {
            // SAFETY: the caller vouches for the warpgroup.
            target_arch = "nvptx64" => unsafe { convergent_asm!($instruction, $(const $operand,)? options(nostack)) },
            _ => _ = running::exchange($instruction, []),
        }
    };
}

/// Comes before a run of products, to order them after what other instructions did to the sums.
///
/// # Safety
/// The whole warpgroup must make this call together.
#[inline(always)]
pub unsafe fn fence() {
    together!("wgmma.fence.sync.aligned;")
}

/// Closes the products that have been started into a group.
///
/// # Safety
/// The whole warpgroup must make this call together.
#[inline(always)]
pub unsafe fn commit() {
    together!("wgmma.commit_group.sync.aligned;")
}

/// Waits for all groups but the latest `PENDING`. With none pending, `sums` can then be read.
///
/// # Safety
/// The whole warpgroup must make this call together.
#[inline(always)]
pub unsafe fn wait<const PENDING: usize>(sums: &mut [f32]) {
    together!("wgmma.wait_group.sync.aligned {};", PENDING);
    if PENDING == 0 {
        pin(sums);
    }
}

/// Keeps the compiler from moving work on these sums, 128 at most, across this point.
///
/// It believes that a product's sums are ready at once. So after a [`wait`] that leaves later groups
/// pending, pin the sums of the finished ones before you read them.
#[inline(always)]
pub fn pin(sums: &mut [f32]) {
    cfg_select! {
        target_arch = "nvptx64" => seq!(I in 0..128 {
            if let Some(sum) = as_registers(sums).get_mut(I) {
                // SAFETY: it is no instruction.
                unsafe { asm!("// {}", inout(reg32) *sum, options(nostack)) };
            }
        }),
        _ => _ = sums,
    }
}

/// Lowers each thread's registers to `COUNT`, a multiple of 8 from 24, for other warpgroups to take.
///
/// # Safety
/// The whole warpgroup must make this call together, in a kernel that has `min_blocks`.
#[inline(always)]
pub unsafe fn release_registers<const COUNT: u32>() {
    together!("setmaxnreg.dec.sync.aligned.u32 {};", COUNT)
}

/// Raises each thread's registers to `COUNT`, a multiple of 8, once others have released enough.
///
/// # Safety
/// As [`release_registers`]. The warpgroups' counts must add up to no more than the block started
/// with, since this wait has no deadline.
#[inline(always)]
pub unsafe fn claim_registers<const COUNT: u32>() {
    together!("setmaxnreg.inc.sync.aligned.u32 {};", COUNT)
}
