//! The parameters of kernels that need no `unsafe`.
//!
//! No two threads can reach one element unless both only read it, or both are atomic:
//!
//! - An output is dealt out by a rule that rests only on its type, on what the host passed, and on
//!   the launch. So every thread follows the same rule, whatever the kernel's code does.
//! - Each handle is made once for each thread, before the kernel's code runs, and cannot be copied.
//! - [`Shared`] memory changes between being written and being read only at a barrier of its own.
//!
//! `docs/safe-kernels.md` is the guide, and `xtask/src/test/refused.rs.in` has what must not compile.

mod atomics;
mod outputs;
mod plain;
mod prologue;
mod share;
mod shared;
mod teams;

pub use atomics::{Atomic, Atomics};
pub use outputs::{Chunks, Elements, Own, Rows, Runs, Tiles};
pub use plain::Plain;
#[doc(hidden)]
pub use prologue::Prologue;
pub use share::Share;
pub use shared::{AT_LAUNCH, Reducer, Shared};
pub use teams::{Block, Grid, Team, Thread, Warp};
