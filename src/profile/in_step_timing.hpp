#pragma once
namespace plumbline {
constexpr const char* in_step_timing = "in_step";
}
