//! The server as a program of its own, with no Python.

// The extension module brings its own.
#[cfg(not(feature = "python"))]
#[global_allocator]
static ALLOCATOR: manyhot::memory::Allocator = manyhot::memory::Allocator;

fn main() -> std::process::ExitCode {
    manyhot::memory::hold();
    manyhot::server::main(std::env::args_os()).into()
}
