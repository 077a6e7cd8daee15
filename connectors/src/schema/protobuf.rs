//! Writes a Protobuf message as JSON. Schemas are compiled here, with no `protoc`.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use prost_reflect::{
    DescriptorPool, DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions,
};
use protox::Compiler;
use protox::file::{
    ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver,
};

use crate::limits::{SizeLimit, too_deep};
use crate::{DecodeError, MAX_DEPTH};

/// The standard JSON form of Protobuf would quote 64-bit integers, rename fields and omit zeros.
const JSON: SerializeOptions = SerializeOptions::new()
    .stringify_64_bit_integers(false)
    .use_proto_field_name(true)
    .skip_default_fields(false);

const MAIN: &str = "registry-schema.proto";

pub(crate) struct ProtobufSchema {
    file: FileDescriptor,
    /// The message type, if the schema came from a file. The records then need not name it.
    message: Option<MessageDescriptor>,
}

struct Texts(HashMap<String, String>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        File::from_source(
            name,
            self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?,
        )
    }
}

fn compile(
    resolver: impl FileResolver + 'static,
    name: &str,
) -> Result<(DescriptorPool, FileDescriptor), DecodeError> {
    let mut resolvers = ChainFileResolver::new();
    resolvers.add(resolver);
    resolvers.add(GoogleFileResolver::new());
    let mut compiler = Compiler::with_file_resolver(resolvers);
    compiler.open_file(name).map_err(|error| {
        let fix = "; if Confluent's serializer registered it, set skip.known.types=false there";
        let fix = if error.is_file_not_found() { fix } else { "" };
        DecodeError::bad(format_args!("not a Protobuf schema: {error:?}{fix}"))
    })?;
    let pool = compiler.descriptor_pool();
    let file =
        pool.get_file_by_name(name).ok_or_else(|| DecodeError::bad("not a Protobuf schema"))?;
    Ok((pool, file))
}

impl ProtobufSchema {
    /// Compiles the last of `files`, which are names and texts. It imports the others.
    pub(super) fn compile(files: &[(String, String)]) -> Result<Self, DecodeError> {
        let named = files.iter().map(|(name, text)| {
            (if name.is_empty() { MAIN } else { name }.to_owned(), text.clone())
        });
        Ok(Self { file: compile(Texts(named.collect()), MAIN)?.1, message: None })
    }

    /// Compiles a file, and looks for its imports in the same folder. `message` may be left out if
    /// the file has only one.
    pub(super) fn open(path: &Path, message: Option<&str>) -> Result<Self, DecodeError> {
        let folder = path.parent().unwrap_or(path).to_owned();
        let (pool, file) = compile(
            IncludeFileResolver::new(folder),
            &path.file_name().unwrap_or_default().to_string_lossy(),
        )?;
        let own: Vec<_> = file.messages().collect();
        let found = match (message, &own[..]) {
            (Some(name), _) => pool
                .get_message_by_name(name)
                .or_else(|| own.iter().find(|own| own.name() == name).cloned()),
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
        };
        let names = || own.iter().map(MessageDescriptor::name).collect::<Vec<_>>().join(", ");
        let found = found.ok_or_else(|| {
            DecodeError::bad(format_args!("write FILE.proto#Message, with one of {}", names()))
        })?;
        Ok(Self { file, message: Some(found) })
    }

    pub(super) fn to_json(&self, mut body: &[u8], out: &mut String) -> Result<(), DecodeError> {
        let unfit = || DecodeError::bad("the Protobuf data does not match its schema");
        let message = match (&self.message, body) {
            (None, _) => self.indexed(&mut body).ok_or_else(unfit)?,
            // No message begins with a zero byte, so this is Confluent's prefix.
            (Some(message), [0, _, _, _, _, rest @ ..]) => {
                body = rest;
                indexes(&mut body).map(|_| message.clone()).ok_or_else(unfit)?
            }
            (Some(message), _) => message.clone(),
        };
        let bytes = std::mem::take(out).into_bytes();
        let size_limit = SizeLimit::new(body.len(), 0);
        let message = DynamicMessage::decode(message, body).map_err(|_| unfit())?;
        let mut json = serde_json::Serializer::with_formatter(
            LimitedWriter(bytes, size_limit),
            DepthLimiter(0),
        );
        message
            .serialize_with_options(&mut json, &JSON)
            .map_err(|error| io::Error::from(error).downcast().unwrap_or_else(|_| unfit()))?;
        *out = String::from_utf8(json.into_inner().0).map_err(|_| unfit())?;
        Ok(())
    }

    fn indexed(&self, body: &mut &[u8]) -> Option<MessageDescriptor> {
        let indexes = indexes(body)?;
        let (&top, nested) = indexes.split_first().unwrap_or((&0, &[]));
        nested.iter().try_fold(self.file.messages().nth(top)?, |parent, &index| {
            parent.child_messages().filter(|child| !child.is_map_entry()).nth(index)
        })
    }
}

/// Limits the output, because an empty message takes two bytes but is written with all its
/// defaults.
struct LimitedWriter(Vec<u8>, SizeLimit);

impl io::Write for LimitedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.check(self.0.len()).map_err(io::Error::other)?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Limits the depth of the output. An `Any` is decoded while it is written, and the decoder's own
/// limit restarts inside each one.
struct DepthLimiter(usize);

impl serde_json::ser::Formatter for DepthLimiter {
    fn begin_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH {
            return Err(io::Error::other(too_deep("the message")));
        }
        out.write_all(b"{")
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.0 -= 1;
        out.write_all(b"}")
    }
}

/// Reads Confluent's path to a message within its file: a count, and that many zigzag numbers.
fn indexes(body: &mut &[u8]) -> Option<Vec<usize>> {
    let mut next = || {
        prost_reflect::prost::decode_length_delimiter(&mut *body)
            .ok()
            .filter(|n| n % 2 == 0)
            .map(|n| n / 2)
    };
    (0..next()?).map(|_| next()).collect()
}
