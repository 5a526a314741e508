//! Models with the names that their files on the Hugging Face hub use. The programs are in `bin`.

pub mod bert;
pub mod files;
pub mod gpt2;
pub mod images;
#[path = "../../common/options.rs"]
pub mod options;
#[path = "../../common/resnet.rs"]
pub mod resnet;
pub mod unet;
