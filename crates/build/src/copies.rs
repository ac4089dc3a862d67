//! Keeping rustc from copying an instruction that threads must execute together.
//!
//! Between two tests of one condition, rustc's jump threading copies any call into both branches, not
//! knowing that it may hold a barrier or an `mma`. Turning that pass off cures it, but at a price: `for`
//! loops then leave some arrays in local memory. So the code without the pass is the standard, and
//! faster code is taken if it has the same such instructions.

use anyhow::Result;
use cuprobe_convergence::{Census, census, check};

use crate::Image;

const NO_JUMP_THREADING: &[&str] = &["-Zmir-enable-passes=-JumpThreading"];

/// Jump threading stops at the device API's instructions once they have been inlined. That leaves the
/// calls which rustc cannot inline so early: of a closure in generic code, or of `#[inline(never)]`.
const EARLY_INLINING: &[&str] = &[
    "-Zinline-mir-threshold=10000",
    "-Zinline-mir-hint-threshold=10000",
    "-Zcross-crate-inline-threshold=always",
];

/// The fastest code without copies, given a way to compile with further flags.
pub(crate) fn avoid(compile: impl Fn(&[&str]) -> Result<Image>) -> Result<Image> {
    avoid_with(&[], compile)
}

/// As [`avoid`], for a back end that makes copies of its own unless it has `no_copies` as flags.
///
/// Those flags also change which loops are unrolled, and so the count. A kernel that has alternatives
/// even with them may therefore have the count that it gets with only jump threading off.
pub(crate) fn avoid_with(
    no_copies: &[&str],
    compile: impl Fn(&[&str]) -> Result<Image>,
) -> Result<Image> {
    let has_no_alternatives = |it: &Census| it.total == it.on_one_path;
    let usual = compile(&[])?;
    if census(&usual.code).values().all(has_no_alternatives) {
        return Ok(usual);
    }
    let standard = compile(&[NO_JUMP_THREADING, no_copies].concat())?;
    let mut due = Vec::from_iter(census(&standard.code));
    due.retain(|(_, it)| !has_no_alternatives(it));
    if !no_copies.is_empty() && !due.is_empty() {
        let mut unrolled = census(&compile(NO_JUMP_THREADING)?.code);
        unrolled.retain(|name, _| due.iter().any(|it| it.0 == *name));
        due.extend(unrolled);
    }
    let is_sound = |image: &Image| {
        let mut kernels = census(&image.code).into_iter();
        kernels.all(|kernel| has_no_alternatives(&kernel.1) || due.contains(&kernel))
            && check(&image.code).is_ok()
    };
    if is_sound(&usual) {
        return Ok(usual);
    }
    Ok(Some(compile(EARLY_INLINING)?).filter(is_sound).unwrap_or(standard))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;

    /// Which build is taken, given how many barriers each has in the two arms of a branch: the usual
    /// one, the standard, the one with only jump threading off, and the one with early inlining.
    fn choice(arms: [[usize; 2]; 4]) -> usize {
        let standard = [NO_JUMP_THREADING, &["careful"]].concat();
        let builds = [&[][..], &*standard, NO_JUMP_THREADING, EARLY_INLINING];
        let compile = |flags: &[&str]| {
            let build = builds.iter().position(|it| *it == flags).unwrap();
            let [one, other] = arms[build].map(|count| "barrier.sync 0; ".repeat(count));
            let code = format!(".entry k() {{ @%p bra A; {one}ret; A: {other}ret; }}");
            Ok(Image { target: Target::BASELINE, compiler: build.to_string(), code })
        };
        avoid_with(&["careful"], compile).unwrap().compiler.parse().unwrap()
    }

    #[test]
    fn the_back_ends_copies_are_told_from_its_unrolling() {
        assert_eq!(choice([[1, 1], [1, 0], [1, 1], [1, 0]]), 3);
        assert_eq!(choice([[1, 1], [1, 0], [1, 1], [1, 1]]), 1);
        assert_eq!(choice([[4, 1], [1, 1], [4, 1], [4, 1]]), 0);
        assert_eq!(choice([[4, 2], [1, 1], [4, 1], [4, 2]]), 1);
    }
}
