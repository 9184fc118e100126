#pragma once

// All of the public interface.

#include "troupe/cluster.hpp"
#include "troupe/collectives.hpp"
#include "troupe/dataset.hpp"
#include "troupe/errors.hpp"
#include "troupe/executor.hpp"
#include "troupe/functions.hpp"
#include "troupe/graph.hpp"
#include "troupe/group.hpp"
#include "troupe/group_report.hpp"
#include "troupe/loop.hpp"
#include "troupe/model.hpp"
#include "troupe/model_options.hpp"
#include "troupe/program.hpp"
#include "troupe/replicas.hpp"
#include "troupe/report.hpp"
#include "troupe/setting.hpp"
#include "troupe/source.hpp"
#include "troupe/split.hpp"
#include "troupe/world.hpp"
