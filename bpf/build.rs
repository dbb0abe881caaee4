mod clang;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=src/bpf");
    clang::choose();
    let mut hasher = DefaultHasher::new();
    for (source, name) in [("src/bpf/main.bpf.c", "scheduler"), ("src/bpf/accounts/main.bpf.c", "accounts")] {
        scx_cargo::BpfBuilder::new()?
            .add_cflag("-Werror")
            // Before version 22, clang merges arena stores into a memset that lacks the address cast.
            .add_cflag("-fno-builtin")
            .enable_intf("src/bpf/intf.h", "intf.rs")
            .enable_skel(source, name)
            .build()?;
        std::fs::read(Path::new(&std::env::var("OUT_DIR")?).join(format!("{name}.bpf.o")))?.hash(&mut hasher);
    }
    println!("cargo:rustc-env=BPF_BUILD_ID={:016x}", hasher.finish());
    Ok(())
}
