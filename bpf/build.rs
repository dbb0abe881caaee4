mod compile;

fn main() -> anyhow::Result<()> {
    compile::objects(&[("src/bpf/main.bpf.c", "scheduler"), ("src/bpf/accounts/main.bpf.c", "accounts")])
}
