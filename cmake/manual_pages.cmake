# cmake -DPROGRAM=FILE -DFOLDER=FOLDER -P manual_pages.cmake: has a program write its manual page, and one for
# each of its commands.
function(ask variable)
  execute_process(COMMAND ${PROGRAM} ${ARGN} OUTPUT_VARIABLE answer COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

# write_page(TITLE RELATED_TITLES [COMMAND])
function(write_page title related)
  ask(page ${ARGN} --help=man)
  # A default command, or a mode, does not know the name that it is filed under.
  string(REGEX REPLACE "(\n\\.TH |\n\\.SH NAME\n)[^ ]+" "\\1${title}" page "${page}")
  if(related)
    list(JOIN related " (1),\n.BR " related)
    string(APPEND page ".SH SEE ALSO\n.BR ${related} (1)\n")
  endif()
  file(WRITE ${FOLDER}/${title}.1 "${page}")
endfunction()

get_filename_component(name ${PROGRAM} NAME)
file(REMOVE_RECURSE ${FOLDER})
ask(commands --help=commands)
string(REGEX MATCHALL "[^\n]+" commands "${commands}")
foreach(command IN LISTS commands)
  string(REGEX REPLACE "^-*(.+)" "${name}-\\1" title ${command})
  write_page(${title} ${name} ${command})
  list(APPEND titles ${title})
endforeach()
write_page(${name} "${titles}")
