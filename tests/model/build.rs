fn main() {
    const RULES: &str = "../../bpf/src/bpf/rules";
    println!("cargo:rerun-if-changed={RULES}");
    println!("cargo:rerun-if-changed=src/rules.c");
    cc::Build::new().file("src/rules.c").include(RULES).warnings_into_errors(true).compile("rules");
}
