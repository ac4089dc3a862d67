//! Prints the PTX that the build script made, or nothing if rust-cuda does not know the target.

fn main() {
    print!("{}", include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx")));
}
