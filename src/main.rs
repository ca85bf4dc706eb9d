fn main() -> std::process::ExitCode {
    hartwell::cli::main()
}
