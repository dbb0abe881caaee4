use std::env::var;

fn main() {
    println!("cargo:rerun-if-changed=src/fifo.bpf.c");
    libbpf_cargo::SkeletonBuilder::new()
        .source("src/fifo.bpf.c")
        .clang(var("BPF_CLANG").unwrap())
        .obj(format!("{}/fifo.bpf.o", var("OUT_DIR").unwrap()))
        .build()
        .unwrap();
}
