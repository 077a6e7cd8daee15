//! The `ifnewer` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ifnewer::cli::main(&ifnewer::Connectors::default())
}
