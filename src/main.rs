fn main() -> std::process::ExitCode {
    ttft::main()
}
