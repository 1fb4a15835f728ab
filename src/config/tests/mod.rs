//! Configurations as users write them, loaded through [`Source`].
