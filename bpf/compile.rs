//! What the build scripts of this crate and of the gate's share.

use anyhow::Result;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{env, fs};

/// `cargo install --git` reads no `.cargo/config.toml`, and the plain `clang` of Debian 12 is too old.
fn choose_clang() {
    println!("cargo:rerun-if-env-changed=BPF_CLANG");
    let is_installed = |name: &String| std::process::Command::new(name).arg("--version").output().is_ok();
    if env::var_os("BPF_CLANG").is_none()
        && let Some(clang) = (22..40).map(|version| format!("clang-{version}")).find(is_installed)
    {
        // SAFETY: a build script has one thread.
        unsafe { env::set_var("BPF_CLANG", clang) };
    }
}

/// Makes a named skeleton from each source, `intf.rs` from `intf.h`, and `BPF_BUILD_ID` from them all.
pub fn objects(sources: &[(&str, &str)]) -> Result<()> {
    println!("cargo:rerun-if-changed=src/bpf");
    choose_clang();
    let (folder, mut hasher) = (PathBuf::from(env::var("OUT_DIR")?), DefaultHasher::new());
    for (source, name) in sources {
        scx_cargo::BpfBuilder::new()?
            // The kernel's types define `bool` and `true`, which C23 does not allow.
            .add_cflag("-std=gnu17")
            .add_cflag("-Werror")
            .enable_intf("src/bpf/intf.h", "intf.rs")
            .enable_skel(source, name)
            .build()?;
        fs::read(folder.join(format!("{name}.bpf.o")))?.hash(&mut hasher);
    }
    println!("cargo:rustc-env=BPF_BUILD_ID={:016x}", hasher.finish());

    // The builder takes no derives. With these, a structure that has padding does not compile.
    let (file, derives) =
        (folder.join("intf.rs"), "#[derive(bytemuck::Pod, bytemuck::Zeroable)] pub struct ");
    Ok(fs::write(&file, fs::read_to_string(&file)?.replace("pub struct ", derives))?)
}
