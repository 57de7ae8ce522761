//! Cargo cannot see which files `include_dir!` reads.

fn main() {
    println!("cargo::rerun-if-changed=data");
}
