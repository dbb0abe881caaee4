use std::env::var;
use std::process::Command;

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

    // Debian 12's own `cc` has no C23. The puppet is linked in the guest, once the client library is built.
    println!("cargo:rerun-if-changed=../client/include");
    for (source, options, output) in [("src/cgi.c", "-static", "cgi"), ("src/puppet.c", "-c", "puppet.o")] {
        println!("cargo:rerun-if-changed={source}");
        let built = Command::new(var("BPF_CLANG").unwrap())
            .args([
                "-std=gnu23",
                "-O2",
                "-fPIE",
                "-Wall",
                "-Werror",
                "-I../client/include",
                options,
                source,
                "-o",
            ])
            .arg(format!("{}/{output}", var("OUT_DIR").unwrap()))
            .status();
        assert!(built.is_ok_and(|status| status.success()), "cannot compile {source}");
    }
}
