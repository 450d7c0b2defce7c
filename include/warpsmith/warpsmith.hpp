// warpsmith's C++ API, in three levels: one call, a plan, and explicit tuning and profiling.
// Everything here is thread-safe, and reports failure by throwing warpsmith::Error.
#pragma once
#include "warpsmith/calls.hpp"
#include "warpsmith/error.hpp"
#include "warpsmith/plan.hpp"
#include "warpsmith/problem.hpp"
#include "warpsmith/quantised.hpp"
#include "warpsmith/serving.hpp"
#include "warpsmith/tuning.hpp"
