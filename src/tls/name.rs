//! Distinguished names as text, and in the form in which OpenSSL compares them.

use x509_parser::asn1_rs::{BmpString, Tag, UniversalString};
use x509_parser::prelude::{AttributeTypeAndValue, X509Name};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Attribute {
    kind: Vec<u8>,
    value: Vec<u8>,
}

pub fn text(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => Some(BmpString::try_from(value.clone()).ok()?.string()),
        Tag::UniversalString => Some(UniversalString::try_from(value.clone()).ok()?.string()),
        _ => Some(attribute.as_str().ok()?.to_owned()),
    }
}

/// Its parts in order, without the differences of string type, ASCII case and spacing.
pub fn canonical(name: &X509Name<'_>) -> Vec<Vec<Attribute>> {
    let mut parts = Vec::new();
    for part in name.iter() {
        let mut attributes: Vec<_> = part.iter().map(fold).collect();
        attributes.sort();
        parts.push(attributes);
    }
    parts
}

fn fold(attribute: &AttributeTypeAndValue<'_>) -> Attribute {
    let value = match text(attribute) {
        Some(text) => text.split_ascii_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase().into_bytes(),
        None => attribute.as_slice().to_vec(),
    };
    Attribute { kind: attribute.attr_type().as_bytes().to_vec(), value }
}
