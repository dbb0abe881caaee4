fn main() {
    const RULES: &str = "../../bpf/src/bpf/rules";
    println!("cargo:rerun-if-changed={RULES}");
    println!("cargo:rerun-if-changed=src");
    println!("cargo:rerun-if-changed=../../xdp/src/bpf/siphash.h");
    cc::Build::new()
        .files(["src/rules.c", "src/siphash.c"])
        .include(RULES)
        .compiler(std::env::var("BPF_CLANG").unwrap())
        .std("gnu23")
        .warnings_into_errors(true)
        .compile("rules");
}
