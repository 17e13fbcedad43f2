#pragma once

#include <memory>

#include "engine/model/source_model.h"

namespace quarot {

// A model with the shapes in the folder's config.json, and random weights that are made as they
// are read. Each value depends only on its tensor and its place there.
absl::StatusOr<std::unique_ptr<SourceModel>> OpenSyntheticModel(const Path& folder);

}  // namespace quarot
