//! A PostgreSQL of the test's own, on a Unix socket in a temporary folder.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use deadpool_postgres::{Manager, Pool};
use tempfile::TempDir;
use tokio_postgres::{Config, NoTls};

use crate::support::*;

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: TempDir,
    is_root: bool,
    server: Option<Child>,
}

impl Postgres {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut postgres = Self { folder, is_root, server: None };
        let arguments = ["-D", "data", "-U", "test", "-A", "trust", "--no-sync", "--no-locale"];
        let made = postgres.command("initdb").args(arguments).output();
        let made = made.expect("these tests need PostgreSQL's server programs");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        postgres.start().await;
        let client = postgres.pool().get().await.unwrap();
        client.batch_execute("CREATE TABLE users (name text PRIMARY KEY)").await.unwrap();
        postgres
    }

    pub fn pool(&self) -> Pool {
        let mut config = Config::new();
        config.host_path(self.folder.path()).user("test").dbname("postgres");
        Pool::builder(Manager::new(config, NoTls)).max_size(8).build().unwrap()
    }

    pub async fn start(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-F", "-h", "", "-k"]).arg(self.folder.path());
        self.server = Some(command.stderr(Stdio::null()).spawn().unwrap());
        let pool = self.pool();
        let up = async {
            while pool.get().await.is_err() {
                tokio::time::sleep(ms(20)).await;
            }
        };
        tokio::time::timeout(secs(60), up).await.expect("PostgreSQL did not start");
    }

    /// A fast shutdown, which ends every session.
    pub fn stop(&mut self) {
        self.thaw();
        if let Some(mut server) = self.server.take() {
            signal("-INT", &server.id().to_string());
            server.wait().unwrap();
        }
    }

    pub fn freeze(&self) {
        self.signal_all("-STOP");
    }

    pub fn thaw(&self) {
        self.signal_all("-CONT");
    }

    /// Each backend leads a session of its own, so there is no process group to signal.
    fn signal_all(&self, name: &str) {
        let Some(server) = self.server.as_ref().map(|server| server.id().to_string()) else {
            return;
        };
        signal(name, &server);
        let backends = Command::new("pgrep").args(["-P", &server]).output().unwrap().stdout;
        signal(name, &String::from_utf8(backends).unwrap());
    }

    fn command(&self, program: &str) -> Command {
        // Debian keeps the server's programs off the path.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs = versions.map(|version| version.path().join("bin").join(program));
        let program = programs.filter(|path| path.exists()).max().unwrap_or(PathBuf::from(program));
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_remove("PGPORT");
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

/// A backend may have ended meanwhile, so the status is no concern.
fn signal(name: &str, ids: &str) {
    Command::new("kill").arg(name).args(ids.split_whitespace()).output().unwrap();
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
