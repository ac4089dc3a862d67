//! The launches that make up one product.

use cuprobe_device::Launch;
use cuprobe_device::host::{Arguments, Kernel};
use cuprobe_device::tma::{TensorMap, Tiling};
use cuprobe_driver::cublas::Shape;
use cuprobe_kernels::gemm::{Sizes, passes, wgmma};

use crate::tiles::{Code, Tile};

/// Takes the launches of a [`Plan`], in their order.
pub trait Launcher {
    /// What can go wrong.
    type Error;

    /// Memory on the GPU that is aligned to 16 bytes, and stays until the launches have run.
    fn workspace(&mut self, bytes: usize) -> Result<*mut u8, Self::Error>;

    /// These maps, in such memory.
    fn tensor_maps(&mut self, tilings: [Tiling; 3]) -> Result<*const [TensorMap; 3], Self::Error>;

    /// Adds a launch. One that `may_start_early` is faster with `Stream::launch_early`.
    ///
    /// # Safety
    /// The kernel's conditions must hold.
    unsafe fn launch<A: Arguments + 'static>(
        &mut self,
        kernel: &'static Kernel<A>,
        launch: Launch,
        arguments: A,
        may_start_early: bool,
    ) -> Result<(), Self::Error>;
}

/// A way to compute a product: its tile, and how it is split along k.
#[derive(Clone, Copy)]
pub struct Plan<T: 'static> {
    /// The tile.
    pub tile: &'static Tile<T>,
    pub(crate) sizes: Sizes,
    /// The columns of B and C without their padding.
    columns: usize,
    pub(crate) multiprocessors: u32,
}

impl<T> Plan<T> {
    /// In at most `parts` parts. No side may be 0, or more than `i32::MAX`.
    pub fn new(
        tile: &'static Tile<T>,
        Shape { m, n, k }: Shape,
        parts: u32,
        multiprocessors: u32,
    ) -> Self {
        let [m, padded, k] = [m, n.next_multiple_of(16 / size_of::<T>()), k].map(|it| it as u32);
        let depth = k.div_ceil(parts.max(1)).next_multiple_of(tile.depth());
        Self { tile, sizes: Sizes { m, n: padded, k, depth }, columns: n, multiprocessors }
    }

    /// How many parts k is split into.
    pub fn parts(&self) -> u32 {
        self.sizes.parts()
    }

    /// Whether the sums go through a workspace even if they are in one part, since C has no padding.
    pub(crate) fn is_ragged(&self) -> bool {
        self.columns != self.sizes.n as usize
    }

    /// Gives the launches for `c = a · b`.
    ///
    /// # Safety
    /// The matrices must be on the GPU, row-major and of the plan's shape, and `c` must overlap neither
    /// of the others.
    pub unsafe fn launches<L: Launcher>(
        &self,
        launcher: &mut L,
        c: *mut T,
        a: *const T,
        b: *const T,
    ) -> Result<(), L::Error> {
        let Self { tile, sizes, columns, multiprocessors } = *self;
        let [m, n, k] = [sizes.m, sizes.n, sizes.k].map(|it| it as usize);
        let is_direct = self.parts() == 1 && !self.is_ragged() && c.addr().is_multiple_of(16);
        let part_bytes = size_of::<f32>() * m * n;
        let parts: *mut f32 = match is_direct {
            true => std::ptr::null_mut(),
            false => launcher.workspace(self.parts() as usize * part_bytes)?.cast(),
        };
        // SAFETY: the matrices are as each kernel wants them, or are first made so. A tile's element is
        // that of its kernels.
        unsafe {
            let a = if let Code::Fma(..) = tile.code { a } else { padded(launcher, a, m, k)? };
            let b = padded(launcher, b, k, columns)?;
            match tile.code {
                Code::Fma(kernel, launch) => {
                    let to = if is_direct { c.cast() } else { parts };
                    launcher.launch(kernel, launch(sizes), (to, a.cast(), b.cast(), sizes), false)
                }
                Code::Mma(kernel, launch) => launcher.launch(
                    kernel,
                    launch(sizes),
                    (c.cast(), parts, a.cast(), b.cast(), sizes),
                    false,
                ),
                Code::Wgmma(kernel, launch) => {
                    // With parts, the map of C is not used, but it has to be valid.
                    let to = if is_direct { c.cast() } else { parts.cast() };
                    let tilings = wgmma::tilings(to, a.cast(), b.cast(), sizes, tile.rows as usize);
                    let maps = launcher.tensor_maps(tilings)?;
                    launcher.launch(
                        kernel,
                        launch(sizes, multiprocessors),
                        (maps, parts, sizes),
                        true,
                    )
                }
            }?;
            let launch = passes::launch(part_bytes);
            let (parts, columns) = (parts.cast_const(), columns as u32);
            let (add_parts, is_early) = match tile.code {
                _ if is_direct => return Ok(()),
                Code::Fma(..) => {
                    let arguments = (c.cast(), parts, sizes, columns);
                    return launcher.launch(&passes::add_parts_f32, launch, arguments, false);
                }
                Code::Mma(..) => (&passes::add_parts_bf16, false),
                Code::Wgmma(..) => (&passes::add_parts_early, true),
            };
            launcher.launch(add_parts, launch, (c.cast(), parts, sizes, columns), is_early)
        }
    }
}

/// The matrix itself if each of its rows starts at a multiple of 16 bytes, or else such a copy.
unsafe fn padded<T, L: Launcher>(
    launcher: &mut L,
    matrix: *const T,
    rows: usize,
    columns: usize,
) -> Result<*const T, L::Error> {
    let width = columns * size_of::<T>();
    if width.is_multiple_of(16) && matrix.addr().is_multiple_of(16) {
        return Ok(matrix);
    }
    let bytes = rows * width.next_multiple_of(16);
    let copy = launcher.workspace(bytes)?;
    let arguments = (copy.cast(), matrix.cast(), rows, width / 2);
    // SAFETY: the caller vouches for the matrix, and the copy has room for it.
    unsafe { launcher.launch(&passes::pad_rows, passes::launch(bytes), arguments, false) }?;
    Ok(copy.cast())
}
