use std::env::var;

fn main() {
    for name in ["fifo", "pass"] {
        println!("cargo:rerun-if-changed=src/{name}.bpf.c");
        libbpf_cargo::SkeletonBuilder::new()
            .source(format!("src/{name}.bpf.c"))
            .clang(var("BPF_CLANG").unwrap())
            .clang_args(["-std=gnu23"])
            .obj(format!("{}/{name}.bpf.o", var("OUT_DIR").unwrap()))
            .build()
            .unwrap();
    }

    println!("cargo:rerun-if-changed=src/cgi.c");
    let cgi = std::path::Path::new(&std::env::var("OUT_DIR").unwrap()).join("cgi");
    let built = std::process::Command::new("cc")
        .args(["-std=gnu23", "-O2", "-static", "src/cgi.c", "-o"])
        .arg(cgi)
        .status();
    assert!(built.is_ok_and(|status| status.success()), "cannot compile src/cgi.c");
}
