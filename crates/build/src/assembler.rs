//! Asking ptxas whether a driver would load some PTX.

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

use crate::Toolkit;

impl Toolkit {
    /// Fails with ptxas's first errors if it refuses `code`. PTX that is too new for this toolkit to
    /// judge passes.
    pub fn ensure_assembles(&self, code: &str) -> Result<()> {
        let target = code.lines().find_map(|line| line.trim().strip_prefix(".target"));
        let target = target.unwrap_or_default().trim().split([' ', ',']).next().unwrap_or_default();
        // CUDA 13 has no machine code for anything older than sm_75.
        let is_old = target.len() == 5 && target < "sm_75";
        let (ptxas, target) = (self.program("ptxas"), if is_old { "sm_75" } else { target });

        let sh = Shell::new()?;
        let folder = sh.create_temp_dir()?;
        sh.change_dir(folder.path());
        sh.write_file("kernels.ptx", code)?;
        let ptxas = cmd!(sh, "{ptxas} -O0 -arch={target} kernels.ptx").quiet().ignore_status();
        let output = ptxas.output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let is_too_new =
            ["Unsupported .version", "for option 'gpu-name'"].map(|it| said.contains(it));
        if output.status.success() || is_too_new.contains(&true) {
            return Ok(());
        }
        let errors = said.lines().filter(|line| line.contains("error") || line.contains("fatal"));
        let errors = errors.take(3).map(|error| match offending_line(error, code) {
            Some(line) => format!("{error}: `{line}`"),
            None => error.to_owned(),
        });
        bail!("{}", Vec::from_iter(errors).join("\n"))
    }
}

/// The line of `code` that a message such as `ptxas kernels.ptx, line 12; error : …` is about.
fn offending_line(error: &str, code: &str) -> Option<String> {
    let number: usize = error.split_once(", line ")?.1.split_once(';')?.0.parse().ok()?;
    Some(code.lines().nth(number.checked_sub(1)?)?.trim().replace('\t', " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_instruction_is_quoted_and_newer_ptx_is_not_judged() {
        let Some(toolkit) = Toolkit::find() else {
            return println!("skipped: {}", Toolkit::MISSING);
        };
        let good =
            ".version 7.0\n.target sm_70\n.address_size 64\n.entry k() {\nnanosleep.u32 1;\n}\n";
        let bad = good.replace(".u32", "");
        for code in [good, &bad.replace("7.0", "99.0"), &bad.replace("sm_70", "sm_990")] {
            toolkit.ensure_assembles(code).unwrap();
        }
        let error = toolkit.ensure_assembles(&bad).unwrap_err().to_string();
        assert!(error.contains("line 5") && error.contains("`nanosleep 1;`"), "{error}");
    }
}
