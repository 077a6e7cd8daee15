/// A key whose content cannot be ordered against a write. The key is left as it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// One version is a number and the other a place in a change log.
    #[error(
        "it holds a version of the other scheme (a number against a place in a change log), and \
         the two cannot be compared; a loader or an application can share a projection's keys only \
         if that has version = \"<column>\"; raise key_version to write new keys"
    )]
    Scheme,
    /// Something else wrote the key.
    #[error(
        "it holds content that ifnewer did not write; delete it, or use another namespace or \
         key_version"
    )]
    Foreign,
}
