//! The cuBLAS calls, for unit strides and untransposed matrices.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::{Out, answer, deadlock};
use crate::Fault;
use crate::work::Work;
use crate::world::{self, Code, Handle, Outcome, World};

export! {
    fn cublasGetProperty(property: u32, value: Out<i32>) {
        if Fault::OldDriver.is_on() {
            return Err(Code::NotFound);
        }
        answer(value, if property == 0 { 13 } else { 0 })
    }

    fn cublasCreate_v2(handle: Out<Handle>) {
        answer(handle, world::with(|world| {
            let handle = world.new_handle();
            world.blas_handles.insert(handle, (0, false));
            Ok(handle)
        })?)
    }

    fn cublasDestroy_v2(handle: Handle) {
        world::wait_for_context()?;
        world::with(|world| world.blas_handles.remove(&handle).map(drop).ok_or(Code::InvalidHandle))
    }

    fn cublasSetStream_v2(handle: Handle, stream: Handle) {
        world::with(|world| state(world, handle).map(|state| state.0 = stream))
    }

    fn cublasSetPointerMode_v2(handle: Handle, mode: u32) {
        world::with(|world| state(world, handle).map(|state| state.1 = mode == 1))
    }

    fn cublasSdot_v2(handle: Handle, n: u32, x: usize, x_step: i32, y: usize, y_step: i32, result: usize) {
        deadlock::in_blas();
        if (x_step, y_step) != (1, 1) {
            return Err(Code::InvalidValue);
        }
        // SAFETY: the caller's vectors are this long, and its result is one float.
        let dot = Work::instant(move |_| unsafe {
            let [x, y] = [x, y].map(|at| from_raw_parts(at as *const f32, n as usize));
            let sum: f64 = x.iter().zip(y).map(|(x, y)| f64::from(x * y)).sum();
            *(result as *mut f32) = sum as f32;
        });
        let (stream, is_result_on_device) = world::with(|world| state(world, handle).copied())?;
        let end = world::with(|world| world.enqueue(stream, dot, None))?;
        if is_result_on_device { Ok(()) } else { world::wait_for(&[end]) }
    }

    fn cublasSgemm_v2(
        handle: Handle,
        a_op: u32, b_op: u32,
        m: u32, n: u32, k: u32,
        alpha: &f32, a: usize, a_stride: u32, b: usize, b_stride: u32,
        beta: &f32, c: usize, c_stride: u32,
    ) {
        deadlock::in_gemm();
        deadlock::in_blas();
        if (a_op, b_op, *beta) != (0, 0, 0.0) || (a_stride, b_stride, c_stride) != (m, k, m) {
            return Err(Code::InvalidValue);
        }
        let (m, n, k, alpha) = (m as usize, n as usize, k as usize, *alpha);
        // SAFETY: the caller's matrices have these sizes.
        let gemm = Work::instant(move |_| unsafe {
            let a = from_raw_parts(a as *const f32, m * k);
            let b = from_raw_parts(b as *const f32, k * n);
            multiply(from_raw_parts_mut(c as *mut f32, m * n), alpha, a, b, m, k);
        });
        let (stream, _) = world::with(|world| state(world, handle).copied())?;
        world::with(|world| world.enqueue(stream, gemm, None)).map(drop)
    }
}

fn state(world: &mut World, handle: Handle) -> Outcome<&mut (Handle, bool)> {
    world.blas_handles.get_mut(&handle).ok_or(Code::InvalidHandle)
}

/// `c = alpha · a · b`, column-major, where `a` has `m` rows and `k` columns.
fn multiply(c: &mut [f32], alpha: f32, a: &[f32], b: &[f32], m: usize, k: usize) {
    for (c_column, b_column) in c.chunks_mut(m).zip(b.chunks(k)) {
        c_column.fill(0.0);
        for (a_column, b) in a.chunks(m).zip(b_column) {
            c_column.iter_mut().zip(a_column).for_each(|(c, a)| *c += alpha * a * b);
        }
    }
}
