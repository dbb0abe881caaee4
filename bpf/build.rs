mod compile;

fn main() -> anyhow::Result<()> {
    let sources = [("src/bpf/main.bpf.c", "scheduler"), ("src/bpf/accounts/main.bpf.c", "accounts")];
    // Before version 22, clang merges arena stores into a memset that lacks the address cast.
    compile::objects(&sources, &["-fno-builtin"])
}
