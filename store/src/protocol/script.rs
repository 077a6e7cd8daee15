/// A Lua script and the digest that calls it.
pub(crate) struct Script {
    pub source: String,
    pub sha: String,
}

impl Script {
    pub(crate) fn new(source: String) -> Self {
        Self { sha: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    pub(crate) fn load(&self) -> redis::Cmd {
        let mut command = redis::cmd("SCRIPT");
        command.arg("LOAD").arg(&self.source);
        command
    }
}
