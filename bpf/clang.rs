//! Shared by the build scripts. `cargo install --git` reads no `.cargo/config.toml`, and the plain
//! `clang` of Debian 12 is too old.

pub fn choose() {
    println!("cargo:rerun-if-env-changed=BPF_CLANG");
    let is_installed = |name: &String| std::process::Command::new(name).arg("--version").output().is_ok();
    if std::env::var_os("BPF_CLANG").is_none()
        && let Some(clang) = (18..40).rev().map(|version| format!("clang-{version}")).find(is_installed)
    {
        // SAFETY: a build script has one thread.
        unsafe { std::env::set_var("BPF_CLANG", clang) };
    }
}
