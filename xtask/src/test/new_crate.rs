//! Makes a crate with `new-crate`, runs it on the CPU and over the simulator, and then breaks it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::new_crate::NewCrate;
use crate::workspace::Workspace;
use crate::{product, toolchain};

/// A mistake for each variant: the right code, what replaces it, and what the failure must say.
const MISTAKES: [(&str, &str, [&str; 2]); 3] = [
    (
        "let top = x.iter().map(|x| x.widen()).fold(f32::MIN, f32::max);",
        "let top = 0.0;",
        ["thread failed on the CPU", "with inputs from -300 to 300: y[0]["],
    ),
    (
        "T::narrow(weight)",
        "T::narrow(if weight < 1e-6 { weight / 2.0 } else { weight })",
        ["warp failed on the CPU", "elements are wrong, with a relative tolerance of 1e-4"],
    ),
    (
        "*kept = x[i].widen();",
        "*kept = x[i + 1].widen();",
        [
            "block failed on the CPU",
            "In the PTX of by_block_f32, thread [66, 0, 0] of block [2, 0, 0] panics at src/lib.rs:",
        ],
    ),
];

const PROFILE: &str = "[profile.dev]
debug = false
package.cuprobe-device.opt-level = 3
package.cuprobe-interpreter.opt-level = 2

[workspace]
";

pub(super) fn check(workspace: &Workspace) -> Result<()> {
    // It is always in one place and builds in the checkout's target folder, so little is built twice.
    let (sh, folder) = (workspace.shell()?, workspace.target.join("checks/trial"));
    sh.remove_path(&folder)?;
    NewCrate { folder: folder.clone(), ..NewCrate::default() }.write(workspace)?;
    sh.set_var("CUPROBE_DRIVER", product::simulator_of_tests(workspace)?);
    sh.set_var("CUPROBE_RUST_SRC", toolchain::library_source(workspace)?);
    sh.change_dir(folder);

    cmd!(sh, "cargo fmt --all --check").run()?;
    let for_users = cmd!(sh, "cargo tree --package trial --edges normal").read()?;
    ensure!(
        !for_users.contains("cuprobe-harness"),
        "its kernels alone need the harness\n{for_users}"
    );
    // With the crate's own profile, nothing that the checkout has built could be used.
    let manifest = sh.read_file("Cargo.toml")?;
    let (manifest, profiles) = manifest.split_once("[profile.dev]").context("it has no profile")?;
    let (_, members) = profiles.split_once("[workspace]").context("it is no workspace")?;
    sh.write_file("Cargo.toml", format!("{manifest}{PROFILE}{members}"))?;
    sh.write_file("src/product.rs", include_str!("product.rs.in"))?;
    sh.write_file("src/races.rs", include_str!("races.rs.in"))?;
    sh.write_file("src/racing.rs", include_str!("racing.rs.in"))?;
    let modules = "mod product;\n#[cfg(test)]\nmod racing;\n";
    sh.write_file("src/main.rs", sh.read_file("src/main.rs")? + modules)?;
    sh.write_file(
        "src/manual.rs",
        kernels_of(&sh.read_file(workspace.root.join("docs/safe-kernels.md"))?),
    )?;
    sh.write_file("src/lib.rs", sh.read_file("src/lib.rs")? + "pub mod manual;\npub mod races;\n")?;
    let tested = output(cmd!(sh, "cargo test --test benchmark"), 0)?;
    ensure!(!tested.contains("warning"), "the crate builds with a warning\n{tested}");
    ensure!(!tested.contains("not checked"), "a kernel was not checked for races\n{tested}");
    says(&tested, &["3 passed"])?;
    let built = output(cmd!(sh, "cargo build"), 0)?;
    ensure!(!built.contains("warning"), "its program builds with a warning\n{built}");
    run_sound(&sh)?;
    refuse_races(&sh)?;
    type_check_for_rust_cuda(workspace, &sh)?;

    let mut kernels = sh.read_file("src/lib.rs")?;
    for (right, wrong, _) in MISTAKES {
        ensure!(kernels.matches(right).count() == 1, "the template has no single `{right}`");
        kernels = kernels.replace(right, wrong);
    }
    sh.write_file("src/lib.rs", kernels)?;
    let reasons = MISTAKES.map(|(.., reasons)| reasons).concat();
    says(&output(cmd!(sh, "cargo test --test benchmark"), 101)?, &reasons)?;
    says(&run(&sh, "bench --quick --out broken.json", 1)?, &reasons)?;
    let broken: Value = serde_json::from_str(&sh.read_file("broken.json")?)?;
    let (product, softmax) = (&broken["scenarios"][0], &broken["scenarios"][1]);
    ensure!(product["status"] == "ran", "a wrong softmax stopped another benchmark");
    ensure!(softmax["measurements"] == Value::Array(vec![]), "a wrong softmax was timed");
    Ok(())
}

fn run_sound(sh: &Shell) -> Result<()> {
    let answers = ["softmax: 3 variants gave the right", "product: 1 variant gave the right"];
    let shown = run(sh, "bench --quick --out sound.json", 0)?;
    says(&shown, &answers)?;
    says(&shown, &["ptx was left out: only a GPU", "softmax type=f16 threads=256 rows=3"])?;
    says(&run(sh, "report sound.json --format markdown", 0)?, &answers)?;
    says(&run(sh, "list", 0)?, &["--axis variant=thread,warp,block"])?;

    let narrow = "bench softmax -a type=f16 -a columns=40 -a variant=warp";
    run(sh, &format!("{narrow} -a cache=cold --quick --out narrow.json"), 0)?;
    let result: Value = serde_json::from_str(&sh.read_file("narrow.json")?)?;
    let measurements = result["scenarios"][0]["measurements"].as_array().into_iter().flatten();
    let ids = Vec::from_iter(measurements.filter_map(|it| it["id"].as_str()));
    let id = "warp/type=f16/threads=256/rows=3/columns=40/cold";
    ensure!(ids == [id, &format!("{id}-flops")], "--axis left {ids:?}");

    let launches = run(sh, &format!("{narrow} --profile"), 0)?;
    ensure!(launches == "softmax: warp at type=f16 threads=256 rows=3 columns=40", launches);
    says(&run(sh, "bench -a variant=wrap", 2)?, &["no variant `wrap`, only ptx, cublas, thread"])?;
    says(&run(sh, "bench -a colums=1", 2)?, &["no axis `colums`"])
}

/// The examples of a page that are items.
fn kernels_of(page: &str) -> String {
    let examples = page.split("```rust").skip(1).filter_map(|it| it.split("```").next());
    examples.filter(|it| it.contains("#[")).collect()
}

/// Compiles a file of what safe kernels must not be able to do.
fn refuse_races(sh: &Shell) -> Result<()> {
    let source = include_str!("refused.rs.in");
    sh.write_file("examples/refused.rs", source)?;
    let build = cmd!(sh, "cargo build --quiet --example refused --message-format short");
    let said = build.ignore_status().read_stderr()?;
    sh.remove_path("examples")?;
    for (number, line) in (1..).zip(source.lines()) {
        let is_here =
            |it: &&str| it.contains(&format!("refused.rs:{number}:")) && it.contains("error");
        let errors = Vec::from_iter(said.lines().filter(is_here));
        let is_as_due = match line.split_once(" // ") {
            Some((_, words)) => errors.iter().any(|error| error.contains(words)),
            None => errors.is_empty(),
        };
        ensure!(is_as_due, "the compiler said {errors:?} of line {number}, `{line}`\n{said}");
    }
    Ok(())
}

/// rust-cuda compiles the kernels with `cuda_std`, and without the host's dependencies or its PTX.
fn type_check_for_rust_cuda(workspace: &Workspace, sh: &Shell) -> Result<()> {
    let manifest = sh.read_file("Cargo.toml")?;
    let is_for_kernels = |line: &&str| !line.starts_with("cuprobe") || line.contains("-device");
    let manifest = Vec::from_iter(manifest.lines().filter(is_for_kernels)).join("\n");
    let (manifest, _) = manifest.split_once("\nmembers").context("it has no members")?;
    sh.write_file("kernels/Cargo.toml", format!("{manifest}\n[lib]\npath = \"../src/lib.rs\"\n"))?;
    sh.write_file("kernels/images.rs", "&[]")?;
    sh.copy_file(workspace.root.join("Cargo.lock"), "kernels")?;
    let clippy =
        cmd!(sh, "cargo clippy --quiet --manifest-path kernels/Cargo.toml --features cuda-std");
    Ok(clippy
        // The build script, which this copy lacks, declares that system.
        .args(["--", "--deny=warnings", "--check-cfg=cfg(target_os, values(\"qnx\"))"])
        .env("OUT_DIR", sh.current_dir().join("kernels"))
        .run()?)
}

/// Runs the crate's program with arguments that are split at spaces.
fn run(sh: &Shell, arguments: &str, status: i32) -> Result<String> {
    output(cmd!(sh, "cargo run --quiet --").args(arguments.split(' ')), status)
}

/// All that a command printed, as one line, if it ended with this status.
fn output(command: Cmd, status: i32) -> Result<String> {
    eprintln!("$ {command}");
    let output = command.ignore_status().output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.code() == Some(status), "it ended with {}\n{text}", output.status);
    Ok(Vec::from_iter(text.split_whitespace()).join(" "))
}

fn says(text: &str, phrases: &[&str]) -> Result<()> {
    for phrase in phrases {
        ensure!(text.contains(phrase), "`{phrase}` is not in the output\n{text}");
    }
    Ok(())
}
