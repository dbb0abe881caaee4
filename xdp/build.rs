#[path = "../bpf/clang.rs"]
mod clang;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=src/bpf");
    println!("cargo:rerun-if-changed=../bpf/src/bpf");
    clang::choose();
    scx_cargo::BpfBuilder::new()?
        .add_cflag("-Werror")
        .enable_intf("src/bpf/intf.h", "intf.rs")
        .enable_skel("src/bpf/main.bpf.c", "gate")
        .build()?;
    let object = std::fs::read(format!("{}/gate.bpf.o", std::env::var("OUT_DIR")?))?;
    println!(
        "cargo:rustc-env=BPF_BUILD_ID={:016x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one(object)
    );
    Ok(())
}
