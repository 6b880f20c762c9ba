#include "model/mixed/rest_table.hpp"

namespace plumbline::inline model {

StageTerms RestTable::least_rest(StagePosition position, double ceiling) {
  const auto layers = static_cast<size_t>(space_->layers);
  const auto layer = static_cast<size_t>(position.layer);
  if (layer == layers) {
    return {};
  }
  const size_t index = position.place * layers + layer;
  if (index >= known_.size()) {
    known_.resize((position.place + 1) * layers, {.sum = -1});
    choices_.resize(layers);
  }
  if (known_[index].sum >= 0) {
    return known_[index];
  }
  std::vector<StageChoice>& choices = choices_[layer];
  choices.clear();
  space_->add_choices({position.place, position.layer}, ceiling, choices);
  StageTerms least{infinite_cost, {infinite_cost, infinite_cost, infinite_cost}};
  for (const StageChoice& choice : choices) {
    const StageTerms rest = least_rest({choice.next_place, choice.end_layer}, ceiling);
    const StageTerms terms = choice.terms.then(rest);
    if (rest.sum < infinite_cost && space_->cost_of(terms) < ceiling) {
      least.sum = std::min(least.sum, terms.sum);
      for (size_t peak = 0; peak < least.peaks.size(); ++peak) {
        least.peaks[peak] = std::min(least.peaks[peak], terms.peaks[peak]);
      }
    }
  }
  return known_[index] = least;
}

}  // namespace plumbline::inline model
