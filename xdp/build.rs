#[path = "../bpf/compile.rs"]
mod compile;

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=../bpf/src/bpf");
    compile::objects(&[("src/bpf/main.bpf.c", "gate"), ("src/bpf/domains/main.bpf.c", "domains")])
}
