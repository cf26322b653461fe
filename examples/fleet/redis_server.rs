//! A private `redis-server` on a free loopback port. The tests and benchmarks use it too.

use std::{
    env,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

pub struct RedisServer {
    pub process: Child,
    pub port: u16,
    /// Replicas and cluster nodes write files.
    _directory: TempDir,
}

pub fn free_port() -> u16 {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    free.expect("a free port").port()
}

impl RedisServer {
    pub fn start(options: &[&str]) -> Self {
        Self::start_on(free_port(), options)
    }

    /// `REDIS_SERVER` names another program, such as `valkey-server`.
    pub fn start_on(port: u16, options: &[&str]) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let process = Command::new(env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()))
            .args(options)
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .expect(
                "this needs redis-server: `apt-get install redis-server` or `brew install redis`",
            );
        let mut server = Self { process, port, _directory: directory };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(matches!(server.process.try_wait(), Ok(None)), "redis-server has exited");
            thread::sleep(Duration::from_millis(5));
        }
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
