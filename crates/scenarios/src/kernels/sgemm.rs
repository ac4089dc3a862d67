use cuprobe_driver::cublas::Shape;
use cuprobe_kernels::sgemm;

use crate::prelude::*;
use crate::surroundings::cublas_obstacle;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "kernels/sgemm",
    revision: 1,
    question: "How near does a matrix product in Rust get to cuBLAS?",
    method: "A tiled FP32 product and cublasSgemm without TF32 multiply the same random 4096×4096 \
             matrices. Each row of each answer is checked against the CPU through a sum with random \
             signs, and a row that differs is recomputed in full. Awkward sizes are checked element \
             by element. Without cuBLAS, the Rust kernel runs alone.",
    rule: "In its default math mode, cublasSgemm computes in FP32 and does not use TF32.",
    sources: &[source::CUBLAS],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[Diagnosis::new("against-cublas", &["near", "behind"], against_cublas)],
};

/// Sums of 4096 products of this size are wrong by about 3e-5 in FP32, and 5e-3 in TF32.
const TOLERANCE: f64 = 1e-3;

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let kernel = gpu.kernel(&sgemm::sgemm)?;
    let operands = |Shape { m, n, k }| {
        anyhow::Ok((Input::new(gpu, m * k)?, Input::new(gpu, k * n)?, Output::new(gpu, m * n)?))
    };
    let multiply = |shape: Shape, a: &Input, b: &Input, c: &Output| {
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|size| size as u32);
        // SAFETY: the matrices have this shape.
        unsafe {
            gpu.stream.launch(&kernel, sgemm::launch(m, n), (c.ptr(), a.ptr(), b.ptr(), m, n, k))
        }
    };

    for (m, n, k) in [(1, 1, 1), (129, 67, 35), (132, 260, 20), (256, 256, 24)] {
        let shape = Shape { m, n, k };
        let (a, b, c) = operands(shape)?;
        multiply(shape, &a, &b, &c)?;
        c.check(TOLERANCE, |cell| a.product_at(&b, shape, cell))?;
    }

    // A small GPU gets a product that it can finish well inside a display's watchdog.
    let side =
        (gpu.fit(Memory::Device, 64 * MIB, 3)? / 4).isqrt().min(128 * gpu.multiprocessors as usize);
    let shape = Shape::square(1 << side.ilog2());
    let (a, b, c) = operands(shape)?;
    let figure = |id| {
        Figure::flops(id, 2 * shape.n.pow(3))
            .param("n", shape.n)
            .limit(limits::fp32(lab.machine))
            .headline()
    };
    let check = || check_product(shape, &a, &b, &c);

    lab.measure(
        figure("rust"),
        gpu.device_timer(&gpu.stream, || multiply(shape, &a, &b, &c))?,
        check,
    )?;

    if let Some(obstacle) = cublas_obstacle(lab.machine) {
        lab.caveat(&format!("the Rust kernel ran alone: {obstacle}"));
        return Ok(());
    }
    let handle = lab.cublas()?.handle(&gpu.context)?;
    handle.set_stream(&gpu.stream)?;
    c.poison()?;
    let timer =
        gpu.device_timer(&gpu.stream, || handle.sgemm(shape, 1.0, c.all(), a.all(), b.all()))?;
    lab.measure(figure("cublas"), timer, check)
}

/// Freivalds' check: for random signs `s`, `c·s` must be `a·(b·s)`, which takes only n² steps.
fn check_product(shape: Shape, a: &Input, b: &Input, c: &Output) -> Result<()> {
    let (Shape { m, n, k }, found) = (shape, c.to_vec()?);
    let signs: Vec<f64> = (0..n).map(|_| if fastrand::bool() { 1.0 } else { -1.0 }).collect();
    let weighted = |weights: &[f64], at: &dyn Fn(usize) -> f64| -> f64 {
        weights.iter().enumerate().map(|(index, weight)| weight * at(index)).sum()
    };
    let b_signs: Vec<f64> =
        (0..k).map(|row| weighted(&signs, &|column| b.at(row * n + column))).collect();
    let is_suspect = |&row: &usize| {
        let sum = weighted(&signs, &|column| found[row * n + column].into());
        !is_close(sum - weighted(&b_signs, &|step| a.at(row * k + step)), 0.0, 20.0 * TOLERANCE)
    };
    for cell in (0..m).filter(is_suspect).flat_map(|row| row * n..(row + 1) * n) {
        let (found, expected) = (found[cell], a.product_at(b, shape, cell));
        ensure!(
            is_close(found.into(), expected, TOLERANCE),
            "wrong answer: row {}, column {} is {found}, and should be {}",
            cell / n,
            cell % n,
            expected as f32
        );
    }
    Ok(())
}

fn against_cublas(seen: &Evidence) -> Option<Verdict> {
    let ratio = seen.ratio("rust", "cublas")?;
    let summary =
        format!("The Rust SGEMM ran at {}, {ratio:.2} times FP32 cuBLAS.", seen.show("rust")?);
    Some(if ratio >= 0.75 {
        ok("near", Allows, summary)
    } else {
        note("behind", Allows, summary).cause("Suspected: its tiles were tuned on another GPU.")
    })
}
