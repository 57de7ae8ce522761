//! The block that holds a file's extended attributes, such as capabilities and ACLs.

use anyhow::{Context, Result, ensure};

use super::block::{Checksums, Fields, empty_block};

const MAGIC: u32 = 0xea02_0000;
const CHECKSUM: usize = 0x10;
/// The sizes of the block's header, and of the fields before an entry's name.
const HEADER: usize = 32;
const ENTRY: usize = 16;
const ACL: &str = "system.posix_acl_";
/// ext4 stores an attribute's name as the number of one of these prefixes, and the rest of the
/// name.
const PREFIXES: [(&str, u8); 5] = [
    ("user.", 1),
    ("system.posix_acl_access", 2),
    ("system.posix_acl_default", 3),
    ("trusted.", 4),
    ("security.", 6),
];

struct Attribute<'a> {
    prefix: u8,
    name: &'a str,
    value: Vec<u8>,
}

impl<'a> Attribute<'a> {
    fn new((whole, value): &'a (String, Vec<u8>)) -> Result<Self> {
        let split = |&(text, prefix)| Some((prefix, whole.strip_prefix(text)?));
        let (prefix, name) = (PREFIXES.iter().find_map(split))
            .with_context(|| format!("ext4 cannot store the extended attribute {whole}"))?;
        let value = if whole.starts_with(ACL) { stored_acl(value) } else { value.clone() };
        Ok(Self { prefix, name, value })
    }

    fn hash(&self) -> u32 {
        let of_name = self.name.bytes().fold(0u32, |hash, it| hash.rotate_left(5) ^ u32::from(it));
        self.value.chunks(4).fold(of_name, |hash, part| {
            let mut word = [0; 4];
            word.set_bytes(0, part);
            hash.rotate_left(16) ^ u32::from_le_bytes(word)
        })
    }
}

/// The bytes of the attribute block that will be stored at the block number `place`. The entries
/// follow the header, and the values fill the block from its end.
pub(super) fn block(
    xattrs: &[(String, Vec<u8>)],
    place: u32,
    checksums: Option<Checksums>,
) -> Result<Vec<u8>> {
    let mut attributes = xattrs.iter().map(Attribute::new).collect::<Result<Vec<_>>>()?;
    // The kernel's search relies on this order, and would miss an attribute that is out of place.
    attributes.sort_by_key(|it| (it.prefix, it.name.len(), it.name));

    let mut bytes = empty_block();
    let (users, blocks) = (1, 1);
    bytes.set_bytes(0, &[MAGIC, users, blocks].map(u32::to_le_bytes).concat());
    let (mut entry, mut values) = (HEADER, bytes.len());
    for attribute in &attributes {
        let Attribute { prefix, name, value } = attribute;
        let next = entry + ENTRY + name.len().next_multiple_of(4);
        values = values.saturating_sub(value.len().next_multiple_of(4));
        // Leave room for the four zero bytes that end the list of entries.
        ensure!(next + 4 <= values, "its extended attributes take more than ext4's 4 KiB");
        bytes.set_bytes(entry, &[name.len() as u8, *prefix]);
        bytes.set_u16(entry + 2, if value.is_empty() { 0 } else { values as u16 });
        bytes.set_u32(entry + 8, value.len() as u32);
        bytes.set_u32(entry + 12, attribute.hash());
        bytes.set_bytes(entry + ENTRY, name.as_bytes());
        bytes.set_bytes(values, value);
        entry = next;
    }
    let checksum = checksums.map_or(0, |it| it.of(&[&u64::from(place).to_le_bytes(), &bytes]));
    bytes.set_u32(CHECKSUM, checksum);
    Ok(bytes)
}

/// Converts an ACL from the form that `getxattr` returns to ext4's form on disk, in which only the
/// rules for a named user or group have an id.
fn stored_acl(acl: &[u8]) -> Vec<u8> {
    let mut stored = 1u32.to_le_bytes().to_vec();
    for rule in acl[4..].chunks_exact(8) {
        stored.extend(&rule[..stored_length(rule)]);
    }
    stored
}

/// The value of the attribute `name` as `setxattr` takes it, from its bytes on the disk.
pub(crate) fn xattr_from_stored(name: &str, stored: Vec<u8>) -> Vec<u8> {
    if !name.starts_with(ACL) {
        return stored;
    }
    let (mut acl, mut rest) = (2u32.to_le_bytes().to_vec(), stored.get(4..).unwrap_or_default());
    while rest.len() >= 4
        && let Some((rule, after)) = rest.split_at_checked(stored_length(rest))
    {
        acl.extend(rule.iter().chain(&[0xff; 4]).take(8));
        rest = after;
    }
    acl
}

/// How many bytes ext4 stores of the ACL's `rule`.
fn stored_length(rule: &[u8]) -> usize {
    const NAMED_USER: u16 = 2;
    const NAMED_GROUP: u16 = 8;
    if matches!(rule.u16_at(0), NAMED_USER | NAMED_GROUP) { 8 } else { 4 }
}
