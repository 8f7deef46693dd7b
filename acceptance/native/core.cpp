// A library that counts the words of a text.
#include <istream>
#include <map>
#include <regex>
#include <string>

std::map<std::string, long> count_words(std::istream &text) {
  static const std::regex word("[A-Za-z]+");
  std::map<std::string, long> counts;
  for (std::string line; std::getline(text, line);)
    for (std::sregex_iterator found(line.begin(), line.end(), word), end; found != end; ++found)
      counts[found->str()]++;
  return counts;
}
